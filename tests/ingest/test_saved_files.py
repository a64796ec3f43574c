"""One small made-up log, as people save it, and random logs in mixtures of those forms."""

import gzip
import random
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.helpers import ingested, invoke, write

SAVED = Path(__file__).parent / "saved"
CONFIG = yaml.safe_load((SAVED / "config.yaml").read_text())


@pytest.mark.parametrize(
    ("path", "more"),
    [
        *((path, {}) for path in [SAVED / "clean.csv", *sorted((SAVED / "same").iterdir())]),
        (SAVED / "refused/gbk.csv", {"encoding": "gbk"}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_same_ratings(spark, path, more):
    rows = pd.read_csv(SAVED / "expected-ratings.csv", dtype=str, keep_default_na=False).to_numpy()
    source = CONFIG["source"] | {"path": str(path)} | more
    ratings, _, counts = ingested(spark, source, ratings=CONFIG["ratings"])
    assert ratings == {(user, item): float(rating) for user, item, rating in rows}
    assert (counts["rows_read"], counts["rows_rejected"]) == (10, 0)


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("gbk.csv", ["is not UTF-8", "source.encoding"]),
        ("ambiguous-dates.csv", ["day and month can't be told apart", "source.time_format"]),
        ("missing-column.csv", ["'user_id'", "mean 'userid'", "userid, item_id, action, time"]),
        ("unknown-action.csv", ["'liked' on 3 row"]),
        ("header-only.csv", ["no events"]),
        ("truncated.csv.gz", ["truncated.csv.gz", "cut short"]),
    ],
)
def test_refused_with_the_cause(spark, tmp_path, capsys, name, causes):
    places = f"--set=source.path={SAVED}/refused/{name}", f"--set=output.path={tmp_path}"
    status, _, errors = invoke(capsys, "run", SAVED / "config.yaml", *places)
    assert (status, [cause for cause in causes if cause not in errors]) == (2, []), errors
    assert "Traceback" not in errors and not (tmp_path / "CURRENT").exists()


def test_a_pattern_settles_ambiguous_dates(spark):
    given = {"path": str(SAVED / "refused/ambiguous-dates.csv"), "time_format": "dd/MM/yyyy"}
    ratings, _, _ = ingested(spark, CONFIG["source"] | given, ratings=CONFIG["ratings"])
    assert ratings == {("007", "A1"): 3, ("7", "A1"): 4, ("José", "视频3"): 3} | {
        ("9007199254740993", "A1"): 1,
        ("NA", "A1"): 1,
    }


NAMES = ["user.id", "the `item`", "action", "play time", "at", "note"]
IDS = ["007", "7", "NA", "null", "#1", "-42", "a,b;c|d::e\tf", 'say "hi"', "视频", "José", "a\\"]
KINDS = {"click": 1, "like": 3, "seen": 0}
TIMES = [
    lambda time: time.strftime("%Y-%m-%d %H:%M:%S"),
    lambda time: time.astimezone(timezone(timedelta(hours=-7))).isoformat(),
    lambda time: str(int(time.timestamp())),
    lambda time: str(int(time.timestamp()) * 1000),
    lambda time: time.strftime("%Y%m%d"),
]
WRITTEN_TIMES = ["%d/%m/%Y %H:%M", "%d.%m.%Y", "%m/%d/%Y %I:%M %p"]


def random_log(draw):
    newest = datetime(2026, 3, 15, 23, 59, tzinfo=UTC)
    return [
        [
            *draw.choices(IDS, k=2),
            draw.choice(list(KINDS)),
            draw.choice([None, 3.0, 0.5, -2.25, 1234.5, 1.125]),
            newest - timedelta(minutes=draw.randrange(10 * 24 * 60)),
            draw.choice(["", "plain", *["two\nlines"] * (number > 60)]),
        ]
        for number in range(90)
    ]


def saved(draw, rows, header, decimal, written_time):
    """The text of one file. Its separator, order, titles and time form are its own."""
    order = draw.sample(range(6), 6) if header else range(6)
    separator, as_time = draw.choice([",", ";", "\t", "|", "::"]), draw.choice(TIMES)
    as_time = draw.choice([as_time, lambda time: time.strftime(written_time)])
    style = draw.choice([str, str.upper, lambda name: f"{name} "])
    quote_all = draw.random() < 0.3

    def line(cells):
        def quoted(cell):
            plain = not (quote_all or set(cell) & {*separator, '"', "\n"})
            return cell if plain else '"' + cell.replace('"', '""') + '"'

        return separator.join(quoted(cells[at]) for at in order)

    lines = draw.choice([[], ["Export"], [line(["Export", *[""] * 5]), ""]]) if header else []
    lines += [line([style(name) for name in NAMES])] * header
    for user, item, kind, number, time, note in rows:
        number = "" if number is None else str(number).replace(".", decimal)
        lines.append(line([user, item, style(kind), number, as_time(time), note]))
        lines += draw.choices([[], [""], [line([""] * 6)]], [20, 1, 1])[0]
    return draw.choice(["\n", "\r\n"]).join([*lines, ""])


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 16))]
)
@pytest.mark.slow
def test_any_mixture_of_forms_gives_the_ratings_of_its_parquet_twin(spark, tmp_path, seed):
    draw = random.Random(seed)
    rows, header = random_log(draw), seed % 4 != 2
    encoding = ["utf-8", "gbk", "utf-8-sig", "utf-16", "utf-8-sig"][seed % 5]
    forms = draw.choice(".,"), draw.choice(WRITTEN_TIMES)
    for part in range(3):
        content = saved(draw, rows[30 * part : 30 * part + 30], header, *forms).encode(encoding)
        zipped = draw.random() < 0.3
        write(
            tmp_path / f"log/{part}.csv{'.gz' * zipped}",
            gzip.compress(content) if zipped else content,
        )
    pd.DataFrame(rows, columns=NAMES).to_parquet(tmp_path / "twin.parquet", coerce_timestamps="ms")
    source = {"user": NAMES[0], "item": NAMES[1], "time": "at", "window_days": 7}
    ratings = {"weights": {"play time": 1}, "events": {"column": "action", "weights": KINDS}}
    as_text = {"path": str(tmp_path / "log"), "encoding": encoding} | (
        {} if header else {"columns": NAMES}
    )

    found, expected = (
        ingested(spark, source | place, ratings=ratings | {"half_life_days": 2})
        for place in (as_text, {"path": str(tmp_path / "twin.parquet")})
    )

    assert found[0] == pytest.approx(expected[0]) and len(found[0]) > 20
    assert found[2] == expected[2]
