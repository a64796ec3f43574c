import json

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.helpers import invoke, write


@pytest.fixture
def analyse(spark, tmp_path, capsys):
    def analyse(log, *options, **section):
        path = log if isinstance(log, str) else write(tmp_path / "log.csv", log.to_csv(index=False))
        config = write(
            tmp_path / "ab.yaml", yaml.safe_dump({"experiment": {"log": {"path": path}} | section})
        )
        arguments = "experiment", config, "--out", tmp_path / "page.html", *options
        status, output, errors = invoke(capsys, *arguments)
        return errors if status else json.loads(output) if options else output

    return analyse


@pytest.mark.parametrize(("day", "p_value"), [(7, 0.00156), (1, 0.0744)])
@pytest.mark.slow
def test_cookie_cats(analyse, datasets, day, p_value):
    columns = {"user": "userid", "group": "version", "clicks": f"retention_{day}"}
    found = analyse(
        str(datasets / "cookie-cats/cookie_cats.csv.gz"), "--json", control="gate_30", **columns
    )
    assert found["p_value"] == pytest.approx(p_value, rel=0.004)
    assert found["sizes"]["users"] == {"gate_30": 44_700, "gate_40": 45_489}
    assert found["sizes"]["p_value"] == pytest.approx(0.0086, abs=1e-4)
    if day == 7:
        rates = [group["ctr"] for group in found["groups"].values()]
        assert rates == pytest.approx([0.19020, 0.18200], abs=5e-6)
    assert found["verdict"].startswith(
        "'gate_40' does worse" if day == 7 else "No clear difference"
    )


@pytest.mark.parametrize("relabelled", [False, True])
@pytest.mark.slow
def test_every_comparison_equals_pandas_and_bad_users_are_reported(analyse, tmp_path, relabelled):
    random = np.random.default_rng(0)
    log = pd.MultiIndex.from_product([range(200), [1, 2, 3], ["old", "new"]]).to_frame(
        False, list("uds")
    )
    treated = (log["u"] % 2 == 1) ^ (log["d"] == 3)
    log.loc[~treated | (log["d"] == 1), "s"] = "old"
    log["views"] = random.integers(5, 40, len(log))
    log["clicks"] = random.binomial(log["views"], np.where(log["s"] == "new", 0.2, 0.1))
    log["arm"] = np.where(treated if relabelled else log["u"] % 2, "<b>B", "A")
    odd = [(900, 2, "old", 9, 1, "A"), (900, 2, "new", 9, 9, "<b>B"), (901, 2, "old", 2, 3, "a ")]
    whole = pd.concat([log, pd.DataFrame(odd, columns=log.columns)])
    whole["d"] = "2026-03-0" + whole["d"].astype(str)
    columns = {"user": "u", "group": "arm", "impressions": "views", "strategy": "s", "time": "d"}

    found = analyse(whole, "--json", control="A", start="2026-03-02", swap="2026-03-03", **columns)

    def rates(rows, *keys):
        sums = rows.groupby(list(keys))[["clicks", "views"]].sum()
        return sums["clicks"] / sums["views"]

    r, items = rates(log, log["u"] % 2, "d"), rates(log[treated & (log["d"] > 1)], "s")
    assert {name: each["lift"] + 1 for name, each in found["comparisons"].items()} == pytest.approx(
        {
            "treatment_vs_control": r[1, 2] / r[0, 2],
            "difference_in_differences": r[1, 2] / (r[1, 1] + r[0, 2] - r[0, 1]),
            "new_vs_old_items": items["new"] / items["old"],
            "after_swap": r[0, 3] / r[1, 3],
            "both_periods": (r[1, 2] + r[0, 3]) / (r[0, 2] + r[1, 3]),
        }
    )
    assert found["users_left_out"] == {"in_both_groups": 1, "more_clicks_than_impressions": 1}
    assert [row["ctr"] for row in found["daily"]] == pytest.approx(r.unstack().T.stack().tolist())
    assert found["verdict"].startswith("The new strategy beats the old one: over both periods")
    assert len(found["warnings"]) == 2 + relabelled
    page = (tmp_path / "page.html").read_text()
    assert page.count("<circle") == 6 and "&lt;b&gt;B" in page and "<b>" not in page


def test_a_thin_second_period_and_odd_rows_are_told_and_spoil_nothing(analyse):
    rows = [(user, "ab"[user % 2], "02", 5 + user % 2 * 9 + user % 3, 50) for user in range(100)]
    rows += [(1, "a", "01", 1, 9), (0, "a", "03", 1, 9), (1, "b", "03", 1, 9), (2, "a", "02", 1, 0)]
    log = pd.DataFrame(rows, columns=["user", "arm", "t", "clicks", "n"])
    log["t"] = "2026-03-" + log["t"]
    days = {"start": "2026-03-02", "swap": "2026-03-03", "time": "t"}

    found = analyse(log, "--json", group="arm", control="a", impressions="n", **days)

    assert "beats the old one: before the swap" in found["verdict"]
    assert [warning[:24] for warning in found["warnings"]] == ["1 row(s) with clicks but"]


SMALL = pd.DataFrame({"user": range(6), "arm": list("aabbcc"), "clicks": [0, 1] * 3, "n": 5})


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"control": "a", "treatment": "b"}, "Not enough data"),
        ({"control": "a"}, "Name the one to compare"),
        ({"control": "x"}, "no row is of 'x'. The log's groups are: a, b, c"),
        ({"control": "a", "treatment": "b", "clicks": "n"}, "more clicks than impressions"),
        ({"control": "a", "clicks": "arm"}, "6 rows where arm is no count"),
    ],
)
def test_what_cannot_be_answered_is_said(analyse, section, message):
    assert message in analyse(SMALL, group="arm", **section)
