"""The rules of `init` on made-up tables in the shapes of real exports, without Spark."""

import shlex

import numpy as np
import pandas as pd
import pytest

from recsys_spark.cli.starter.draft import ConfigDraft, OpenQuestions
from recsys_spark.cli.starter.guess import guess_config
from recsys_spark.cli.starter.profiles import TableSample
from recsys_spark.config.documents import read_document
from recsys_spark.config.loading import check_document

ROWS = 1000
RANDOM = np.random.default_rng(0)


def among(*values, p=None):
    return np.array(values, object)[RANDOM.choice(len(values), ROWS, p=p)]


def flag(share):
    return among(0, 1, p=[1 - share, share])


USERS, ITEMS = RANDOM.integers(770_000, 770_200, ROWS), RANDOM.integers(5000, 5150, ROWS)
EPOCH = RANDOM.integers(1_700_000_000, 1_710_000_000, ROWS)
WHEN = pd.to_datetime(EPOCH, unit="s")
STARS = among(1, 2, 3, 4, 5, p=[0.1, 0.1, 0.2, 0.3, 0.3])
COUNTS = RANDOM.geometric(0.4, ROWS)
PRICES = RANDOM.lognormal(2, 1, ROWS).round(2)
SERIAL = np.arange(ROWS) + 90_000
TEXT = [f"some words {at}" for at in range(ROWS)]
IDS = {"user_id": USERS, "item_id": ITEMS}


def guess(columns, answers="", **more):
    """The draft, with any questions, after options as they are pasted into a shell."""
    parts = shlex.split(answers)
    sets, ignored = (
        [value for option, value in zip(parts[::2], parts[1::2], strict=True) if option == name]
        for name in ("--set", "--ignore")
    )
    document = read_document([], ["source.path=log.csv", "output.path=out", *sets])
    draft = ConfigDraft(document.tree)
    try:
        guess_config(draft, TableSample(pd.DataFrame(columns).astype(str), **more), ignored)
        check_document(document)
    except OpenQuestions as error:
        draft.questions = error.questions
    return draft


def roles(draft):
    """The user, item, time and ratings."""
    return *(draft.get("source", key) for key in ("user", "item", "time")), draft.get("ratings")


def kinds(column, **weights):
    return {"events": {"column": column, "weights": weights}}


# Each has its columns, and the roles that need no question.
CLEAR = {
    "retailrocket": (
        {
            "timestamp": EPOCH * 1000,
            "visitorid": USERS,
            "event": among("view", "addtocart", "transaction"),
            "itemid": ITEMS,
            "transactionid": among("", 4000, 4001, p=[0.9, 0.05, 0.05]),
        },
        ("visitorid", "itemid", "timestamp", kinds("event", view=1, addtocart=3, transaction=5)),
    ),
    "till with a loyalty card": (
        {
            "Date": WHEN.strftime("%d/%m/%Y"),
            "Time": WHEN.strftime("%H:%M"),
            "Device ID": among("T1", "T2", "T3", "T4"),
            "Receipt No": SERIAL // 3,
            "Loyalty Card": np.where(flag(0.4), USERS.astype(str), ""),
            "SKU": ITEMS,
            "Qty": COUNTS,
            "Unit Price": PRICES,
            "Payment Type": among("cash", "card"),
        },
        ("Loyalty Card", "SKU", "Date", {"weights": {"Qty": 1}}),
    ),
    "amazon reviews": (
        {
            "overall": STARS * 1.0,
            "verified": among(True, False),
            "reviewTime": WHEN.strftime("%m %d, %Y"),
            "reviewerID": USERS,
            "asin": ITEMS,
            "reviewerName": TEXT,
            "reviewText": TEXT,
            "unixReviewTime": EPOCH,
        },
        ("reviewerID", "asin", "unixReviewTime", {"column": "overall"}),
    ),
    "hours on games": (
        {"user_id": USERS, "app_id": ITEMS, "hours": PRICES},
        ("user_id", "app_id", None, {"weights": {"hours": 1}}),
    ),
    "shop with attributes": (
        IDS
        | {
            "event_time": WHEN,
            "event_type": among("view", "cart", "remove_from_cart", "purchase"),
            "category_id": among(1, 2, 3),
            "country": among("DE", "FR"),
            "gender": flag(0.5),
            "price": among(1, 2, 5),
            "user_session": TEXT,
            "signup_date": WHEN,
        },
        (*IDS, "event_time", kinds("event_type", view=1, cart=3, remove_from_cart=0, purchase=5)),
    ),
    "video counters": (
        {"imei": USERS, "content_id": ITEMS, "play_time": COUNTS * 17, "praise_cnt": flag(0.1)},
        ("imei", "content_id", None, {"weights": {"praise_cnt": 3}}),
    ),
    "unknown name with known kinds": (
        IDS | {"c3": among("click", "dislike")},
        (*IDS, None, kinds("c3", click=1, dislike=-2)),
    ),
    "unknown names that hold no feedback": (
        IDS | {"Land": np.array(["DE", "AT", "CH"])[USERS % 3], "Preis": PRICES, "Beleg": SERIAL},
        (*IDS, None, {}),
    ),
    "returns cancel purchases": (
        IDS | {"action": among("buy", "Order Cancelled", "refund", "cancel like")},
        (
            *IDS,
            None,
            kinds("action", **{"buy": 5, "order cancelled": -5, "refund": -5, "cancel like": 0}),
        ),
    ),
    "time spent as a clock shows it": (
        IDS | {"Duration": WHEN.strftime("%H:%M:%S"), "length": WHEN.strftime("%M:%S")},
        (*IDS, None, {"weights": {"Duration": 1}}),
    ),
    "signed scale": (
        IDS | {"rating": STARS - 3},
        (*IDS, None, {"column": "rating"}),
    ),
}

# Each has its columns, the answers to choose from those offered at once, and the roles then.
UNCLEAR = {
    "till with an unknown card": (
        {"Device ID": among(*range(30)), "Kundenkarte": USERS, "SKU": ITEMS},
        ["--set source.user=Kundenkarte"],
        ("Kundenkarte", "SKU", None, {}),
    ),
    "till whose user is the cashier": (
        {"User": among(*"abcdefgh"), "Kundenkarte": USERS, "SKU": ITEMS},
        ["--set source.user=Kundenkarte"],
        ("Kundenkarte", "SKU", None, {}),
    ),
    "order lines whose item_id is the line": (
        {"customer_id": USERS, "item_id": SERIAL, "product_id": ITEMS},
        ["--set source.item=product_id"],
        ("customer_id", "product_id", None, {}),
    ),
    "an item column that is mostly empty": (
        {"user_id": USERS, "item_id": np.where(flag(0.7), "(not set)", ITEMS), "clicked_id": ITEMS},
        ["--set source.item=clicked_id"],
        ("user_id", "clicked_id", None, {}),
    ),
    "own posts, and rows without a kind": (
        IDS | {"action": among("view", "own", "")},
        [
            """--set 'ratings.events.weights={"own": "seen"}'""",
            """--set 'ratings.events.weights={"": 0}'""",
        ],
        (*IDS, None, kinds("action", **{"view": 1, "own": "seen", "": "0"})),
    ),
    "anime": (
        {"user_id": USERS, "anime_id": ITEMS, "rating": among(-1, 5, 7, 8, 9, 10)},
        ["--set ratings.zero=unrated"],
        ("user_id", "anime_id", None, {"column": "rating", "zero": "unrated"}),
    ),
    "steam reviews": (
        {"user_id": USERS, "app_id": ITEMS, "is_recommended": among(True, False), "hours": PRICES},
        ["--set ratings.column=is_recommended"],
        ("user_id", "app_id", None, {"column": "is_recommended"}),
    ),
    "kuairand": (
        {
            "user_id": USERS,
            "video_id": ITEMS,
            "date": WHEN.strftime("%Y%m%d"),
            "hourmin": WHEN.strftime("%H00"),
            "time_ms": EPOCH * 1000,
            "is_click": flag(0.4),
            "is_hate": flag(0.01),
            "long_view": flag(0.2),
            "play_time_ms": COUNTS * 3001,
            "duration_ms": ITEMS * 7,
            "is_rand": flag(0.1),
            "tab": among(0, 1, 2),
        },
        ["--set source.time=time_ms", "--ignore is_rand"],
        (
            "user_id",
            "video_id",
            "time_ms",
            {"weights": {"is_click": 1, "is_hate": -2, "long_view": 1}},
        ),
    ),
    "numbered kinds": (
        IDS | {"behavior_type": among(1, 2)},
        ["""--set 'ratings.events.weights={"1": 1, "2": 1}'"""],
        (*IDS, None, kinds("behavior_type", **{"1": "1", "2": "1"})),
    ),
    "a kind that only starts like a known one": (
        IDS | {"action": among("view", "purchase failed")},
        ["""--set 'ratings.events.weights={"purchase failed": 1}'"""],
        (*IDS, None, kinds("action", **{"view": 1, "purchase failed": "1"})),
    ),
    "german": (
        {"Kunde": USERS, "Artikel": ITEMS, "Bewertung": STARS, "Datum": WHEN.strftime("%d.%m.%Y")},
        [
            "--set source.user=Kunde",
            "--set source.item=Artikel",
            "--set source.time=Datum",
            "--set ratings.column=Bewertung",
        ],
        ("Kunde", "Artikel", "Datum", {"column": "Bewertung"}),
    ),
    "numbered columns": (
        {"c1": USERS, "c2": ITEMS, "c3": among(0, 0, 6, 8, 10), "c4": EPOCH},
        [
            "--set source.user=c1",
            "--set source.item=c2",
            "--set source.time=c4",
            "--set ratings.column=c3 --set ratings.zero=unrated",
        ],
        ("c1", "c2", "c4", {"column": "c3", "zero": "unrated"}),
    ),
    "an unknown flag beside a known one": (
        IDS | {"clicked": flag(0.5), "not_interested": flag(0.02)},
        ["--set ratings.weights.not_interested=-2"],
        (*IDS, None, {"weights": {"clicked": 1, "not_interested": "-2"}}),
    ),
    "order status": (
        IDS | {"quantity": COUNTS, "status": among("delivered", "cancelled")},
        ["--ignore status"],
        (*IDS, None, {"weights": {"quantity": 1}}),
    ),
    "stars beside kinds": (
        IDS | {"event": among("view", "buy"), "rating": among("", "", "", 1, 4, 5)},
        ["--ignore rating"],
        (*IDS, None, kinds("event", view=1, buy=5)),
    ),
    "stars under the name weight": (
        IDS | {"weight": STARS},
        ["--set ratings.column=weight"],
        (*IDS, None, {"column": "weight"}),
    ),
    "the item's average stars and total views": (
        IDS | {"rating": ITEMS % 5 + 1, "views": ITEMS * 3},
        ["--ignore rating", "--ignore views"],
        (*IDS, None, {}),
    ),
    "counts that could outweigh a dislike": (
        IDS | {"plays": among(1, 1, 2, 10), "disliked": flag(0.1)},
        ["--set ratings.weights.plays=0.1"],
        (*IDS, None, {"weights": {"plays": "0.1", "disliked": -2}}),
    ),
    "a time that may not be the event's": (
        IDS | {"last_login": WHEN},
        ["--ignore last_login"],
        (*IDS, None, {}),
    ),
}


@pytest.mark.parametrize("shape", CLEAR)
def test_a_clear_table_needs_no_question(shape):
    columns, expected = CLEAR[shape]
    draft = guess(columns)
    assert not draft.questions, "\n".join(map(str, draft.questions))
    assert roles(draft) == expected
    assert {*draft.unused, *draft.columns().values()} == {*columns}


@pytest.mark.parametrize("shape", UNCLEAR)
def test_one_round_of_answers_settles_an_unclear_table(shape):
    columns, answers, expected = UNCLEAR[shape]
    questions = guess(columns).questions
    shown = "\n".join(map(str, questions))
    assert len(questions) == len(answers), shown
    for question, answer in zip(questions, answers, strict=True):
        assert answer in [each.options for each in question.answers], shown
    assert "770" not in shown  # the start of each user's id
    draft = guess(columns, " ".join(answers))
    assert not draft.questions, "\n".join(map(str, draft.questions))
    assert roles(draft) == expected


@pytest.mark.parametrize(
    "users",
    [USERS, [f"u{user}@example.com" for user in USERS], [f"A{user}X" for user in USERS]],
    ids=["numbers", "addresses", "codes"],
)
def test_a_first_row_of_data_is_not_quoted(users):
    (question,) = guess({str(users[0]): users[1:], "milk": TEXT[1:]}).questions
    assert "source.columns=[user, item]" in str(question)
    assert "770" not in str(question)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rating_of_product", STARS),
        ("Note", among(*np.arange(0, 20.5, 0.5))),
        ("score", among(20, 40, 60, 80, 100)),
        ("rating", among(1, 2, 3, 4, 5, 99)),
        ("rating", among("4.0 out of 5 stars", "1.0 out of 5 stars")),
        ("thumb", among(-1, 1)),
        ("retourniert", among("", "x")),
        ("liked_item", flag(0.2)),
        ("is_returned", flag(0.1)),
        ("is_hate", flag(0.1)),
        ("event_id", among(1, 2, 3)),
        ("type_code", among("A", "B")),
        ("category", among("view", "buy", "other")),
        ("действие", among("просмотр", "покупка")),
        ("Zeitpunkt", [f"{day} März 2026" for day in WHEN.day]),
        ("utc", WHEN.strftime("%a %b %d %H:%M:%S +0000 %Y")),
        ("InvoiceDate", EPOCH / 86_400 + 25_569),
        ("date_key", WHEN.strftime("%Y%m%d")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_asks_about_what_may_be_feedback_or_a_time(name, values):
    (question,) = guess(IDS | {name: values}).questions
    assert any(name in answer.options for answer in question.answers)


def test_plain_attributes_are_listed_without_a_question():
    attributes = {
        "_c0": np.arange(ROWS),
        "click_id": SERIAL,
        "event_id": SERIAL,
        "order_total": PRICES,
        "product_weight": ITEMS / 10,
        "member": among("yes", "no"),
        "phone": USERS + 10**9,
        "age": USERS % 60,
        "device_type": among("phone", "pc"),
        "release_date": WHEN,
        "title": TEXT,
    }
    draft = guess(IDS | attributes)
    assert not draft.questions, "\n".join(map(str, draft.questions))
    assert draft.unused.keys() == attributes.keys()


def test_cells_with_several_ids_are_split():
    lists = [" ".join(f"S{item}" for item in ITEMS[at : at + 1 + at % 5]) for at in range(ROWS)]
    columns = {"user_id": USERS, "history": lists}
    assert "each holds several ids" in str(guess(columns).questions[0])
    assert guess(columns, "--set source.item=history").get("source", "item_separator") == " "


def test_a_placeholder_is_reported():
    (remark,) = guess(IDS | {"user_id": np.where(SERIAL % 4, USERS.astype(str), "NULL")}).remarks
    assert remark.startswith("user_id is NULL on 25.0% of rows")


def test_a_flag_too_rare_for_the_sample_is_still_asked_about():
    columns = IDS | {"gemeldet": 0}
    assert guess(columns).unused == {"gemeldet": "always the same"}
    assert "gemeldet" in str(guess(columns, extremes={"gemeldet": ["0", "1"]}).questions[0])


@pytest.mark.parametrize(
    ("column", "given", "expected"),
    [
        (STARS, "ratings.neutral=2.5", {"column": "c3", "neutral": "2.5"}),
        (STARS, "ratings.zero=lowest", {"column": "c3", "zero": "lowest"}),
        (among("a", "buy"), "ratings.events.weights.a=2", kinds("c3", a="2", buy=5)),
        (among("view", "buy"), "ratings.events.column=c3", kinds("c3", view=1, buy=5)),
    ],
)
def test_a_partial_answer_is_completed(column, given, expected):
    assert guess(IDS | {"c3": column}, f"--set {given}").get("ratings") == expected
