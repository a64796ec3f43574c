"""Guesses the `ratings` section: stars, or else counters and event kinds."""

from collections.abc import Mapping, Sequence

from recsys_spark.cli.starter import words
from recsys_spark.cli.starter.draft import Answer, ConfigDraft, ignoring, setting
from recsys_spark.cli.starter.profiles import MOST_KINDS, Profile, named
from recsys_spark.cli.starter.signals import Signal
from recsys_spark.cli.starter.words import action_weight, kind_weight
from recsys_spark.tables.columns import folded, quoted

Signals = Mapping[Profile, Signal]

_WEIGHTS = (
    "change each: 1 for a view, 5 for a purchase, -5 for a return, -2 for a dislike, "
    "0 to skip the row"
)
_ONLY_SEEN = "seen but not liked, as a user's own posts are"

_MOST_DISLIKES = 0.7  # the same limit as in `ingest.ratings`
_ZEROS = {"unrated": "means not rated", "lowest": "is the worst rating"}


def guess_ratings(draft: ConfigDraft, signals: Signals, columns: Sequence[Profile]) -> None:
    """Fills in `ratings`, or adds questions. `signals` covers the columns with no role yet."""
    is_given = draft.get("ratings", "column") or _has_weights(draft)
    are_stars = not is_given and _guess_stars(draft, signals)
    if stars := named(columns, [draft.get("ratings", "column")]):
        _ask_about_scale(draft, stars[0])
    elif not are_stars:
        _guess_weights(draft, signals, columns)
    if not (draft.questions or draft.get("ratings", "column") or _has_weights(draft)):
        why = "no column looks like a weight, so each row counts 1"
        draft.guess(("ratings",), draft.get("ratings") or {}, why)
    _suggest_target(draft)


def _suggest_target(draft: ConfigDraft) -> None:
    """Suggests purchases as the target, if the log has other behaviours too."""
    weights = (draft.get("ratings", *key) or {} for key in (["events", "weights"], ["weights"]))
    names = [name for each in weights for name, weight in each.items() if _as_number(weight)]
    purchases = [name for name in names if words.is_purchase(name)]
    if 0 < len(purchases) < len(names) and not draft.get("ratings", "target"):
        draft.target = purchases


def _as_number(weight: object) -> float:
    """Parses a weight, which is text if it came from --set. A word such as `seen` gives 0."""
    try:
        return float(str(weight))
    except ValueError:
        return 0.0


def _has_weights(draft: ConfigDraft) -> bool:
    return any(draft.get("ratings", key) for key in ("weights", "events", "watched"))


def _having(signals: Signals, *wanted: Signal) -> list[Profile]:
    return [column for column, signal in signals.items() if signal in wanted]


def _guess_stars(draft: ConfigDraft, signals: Signals) -> bool:
    """Guesses or asks for the star column. Returns False if there is no candidate."""
    stars = _having(signals, Signal.STARS)
    if not stars and (draft.get("ratings", "neutral") or draft.get("ratings", "zero")):
        numbers = [column for column in signals if column.is_number]
        stars = [column for column in numbers if column.is_scale] or numbers
    if not stars:
        return False
    others = [column for column in signals if column not in stars and not column.is_constant]
    if len(stars) == 1 and not others and stars[0].filled > 0.5:
        why = f"stars, {stars[0].sizes()}; for a count, use weights: {{column: 1}}"
        draft.guess(("ratings", "column"), stars[0].name, why)
        return True
    answers = [answer for column in stars for answer in _star_answers(draft, column)]
    answers.append(Answer(ignoring(*(column.name for column in stars)), "use no stars"))
    rivals = ", ".join(column.name for column in [*stars, *others])
    draft.ask(
        f"Which stars are the ratings? With them, nothing else counts among: {rivals}."
        if others or len(stars) > 1
        else f"Is {rivals} the ratings? Only {stars[0].filled:.0%} of rows have stars.",
        answers,
    )
    return True


def _guess_weights(draft: ConfigDraft, signals: Signals, columns: Sequence[Profile]) -> None:
    may_be_stars = not _has_weights(draft)
    unclear = _having(signals, Signal.UNCLEAR, Signal.STARS)
    counters = _having(signals, Signal.COUNTER)
    kinds = _having(signals, Signal.KIND)
    if draft.get("ratings", "events", "weights") and not kinds:
        kinds = [column for column in unclear if column.has_few_values and not column.is_number]
    if len(kinds) == 1 and not draft.get("ratings", "events", "column"):
        (kind,) = kinds
        unclear = [column for column in unclear if column is not kind]
        # A single kind adds nothing to other columns, and would rule out stars among them.
        if draft.get("ratings", "events") or not (kind.is_constant and len(signals) > 1):
            draft.guess(("ratings", "events", "column"), kind.name, "the kind of event")
    else:
        unclear += [column for column in kinds if not (column.is_constant or column in unclear)]
    if events := named(columns, [draft.get("ratings", "events", "column")]):
        _weigh_kinds(draft, events[0])
    if not (counters or unclear or _has_weights(draft)):
        counters = _having(signals, Signal.DURATION)
    if unclear or _has_weights(draft) or any(_counter_weight(each) > 0 for each in counters):
        _weigh_counters(draft, counters)
    else:
        for column in counters:
            _ask_about_dislikes(draft, column)
    for column in unclear:
        _ask_what_it_is(draft, column, may_be_stars)


def _weigh_kinds(draft: ConfigDraft, column: Profile) -> None:
    key = ("ratings", "events", "weights")
    given = draft.get(*key) or {}
    if len(column.kinds) > MOST_KINDS:
        if not given:
            draft.ask(
                f"{column.name} has over {MOST_KINDS} different values. Is it the kind of event?",
                [
                    Answer(setting(".".join(key), {"KIND": 1}), "yes; give each kind its weight"),
                    Answer(ignoring(column.name), "no"),
                ],
            )
        return
    weighed = {folded(kind) for kind in given}
    guesses: dict[str, float | None]
    guesses = {kind: kind_weight(kind) for kind in column.kinds if kind not in weighed}
    guesses |= _return_weights(guesses, given)
    unknown = {kind: 1 for kind, weight in guesses.items() if kind and weight is None}
    if known := {kind: weight for kind, weight in guesses.items() if weight is not None}:
        draft.guess(key, known | given, "by their names; 0 ignores a kind")
    if unknown:
        answers = [
            Answer(setting(".".join(key), unknown), _WEIGHTS),
            Answer(setting(".".join(key), dict.fromkeys(unknown, "seen")), _ONLY_SEEN),
        ]
        if ("ratings", "events", "column") in draft.notes:
            answers.append(Answer(ignoring(column.name), "every row counts alike"))
        draft.ask(f"What do these kinds of event in {column.name} weigh?", answers)
    if "" in guesses:
        choices = {0: "skip them", 1: "each counts as a view"}
        draft.ask(
            f"Some rows have no {column.name}. What do they weigh?",
            [Answer(setting(".".join(key), {"": w}), why) for w, why in choices.items()],
        )


def _return_weights(
    guesses: Mapping[str, float | None], given: Mapping[str, object]
) -> dict[str, float]:
    """Gives each kind of return the opposite of a purchase's weight, so that the two cancel."""
    weights = {kind: _as_number(weight) for kind, weight in {**guesses, **given}.items()}
    purchase = max((weights[kind] for kind in words.purchases_among(weights)), default=0)
    opposite = -int(purchase) if purchase % 1 == 0 else -purchase
    return {kind: opposite for kind in guesses if words.is_return(kind)}


def _weigh_counters(draft: ConfigDraft, counters: Sequence[Profile]) -> None:
    weights = {column: _counter_weight(column) for column in counters}
    others = (draft.get("ratings", *key) or {} for key in (["weights"], ["events", "weights"]))
    every = [*weights.values()]
    every += [w for each in others for name, w in each.items() if not words.is_return(name)]
    has_dislikes = any(_as_number(weight) < 0 for weight in every)
    for column, weight in weights.items():
        if has_dislikes and weight > 0 and not column.is_flag:
            _ask_for_weight(draft, column)
        else:
            draft.guess(("ratings", "weights", column.name), weight, "a counter, by its name")


def _ask_for_weight(draft: ConfigDraft, column: Profile) -> None:
    scaled = setting(f"ratings.weights.{column.name}", f"{1 / max(column.bounds[1], 1):.1g}")
    draft.ask(
        f"{column.name} ({column.sizes()}) could outweigh a dislike. What does it weigh?",
        [Answer(scaled, "its maximum counts about 1"), Answer(ignoring(column.name), "nothing")],
    )


def _ask_about_dislikes(draft: ConfigDraft, column: Profile) -> None:
    without = setting("source.where", f'lower({quoted(column.name)}) in ("0", "false")')
    draft.ask(
        f"{column.name} counts against an item, and no column counts for one. What should count?",
        [
            Answer(f"{without} {ignoring(column.name)}", "each row without it"),
            Answer(ignoring(column.name), "every row"),
        ],
    )


def _counter_weight(column: Profile) -> int:
    """Weighs a flag or a dislike like the event kind of that name, and other counters 1."""
    weight = action_weight(column.words) or 1
    return weight if weight < 0 or (column.is_flag and column.bounds == (0, 1)) else 1


def _ask_what_it_is(draft: ConfigDraft, column: Profile, may_be_stars: bool) -> None:
    answers, weight = [], f"ratings.weights.{column.name}"
    if column.is_number:
        if may_be_stars and column.lies_within(-100, 100):
            alone = "; then no other column counts" * _has_weights(draft)
            answers += [Answer(option, why + alone) for option, why in _star_answers(draft, column)]
        answers.append(Answer(setting(weight, 1), "it counts for the item"))
        if column.is_flag or action_weight(column.words) == 0:
            answers.append(Answer(setting(weight, -2), "it counts against the item"))
    may_be_kinds = column.has_few_values and not column.is_flag
    if may_be_kinds and not draft.get("ratings", "events", "column"):
        answers.append(Answer(setting("ratings.events.column", column.name), "the kind of event"))
    answers.append(Answer(ignoring(column.name), "it says nothing of what users like"))
    draft.ask(f"What is {column.name}? It has {_contents(draft, column)}.", answers)


def _contents(draft: ConfigDraft, column: Profile) -> str:
    """Describes the column's values for a question, without quoting any that could be ids."""
    count = f"{len(column.levels):,} different values"
    if column.is_flag:
        return f"only 0 and 1, or false and true, and is set on {column.numbers.mean():.1%} of rows"
    if column.is_number:
        is_safe = draft.get("source", "user") and not {*column.words} & words.ID
        return f"{count}: {column.sizes()}" if is_safe else count
    actions = sorted(kind for kind in column.levels if kind_weight(kind) is not None)
    return f"{count}, among them {', '.join(actions[:5])}" if actions else count


def _star_answers(draft: ConfigDraft, column: Profile) -> list[Answer]:
    """Returns the answers that use the column as stars, each needing no follow-up question."""
    chosen = setting("ratings.column", column.name)
    if column.is_flag:
        return [Answer(chosen, "1 is a liking, and 0 a dislike")]
    if neutral := _doubtful_neutral(draft, column):
        chosen += " " + setting("ratings.neutral", f"{neutral:g}")
    if (lowest := _doubtful_value(draft, column)) is None:
        return [Answer(chosen, "stars, where low ones are dislikes")]
    return [
        Answer(f"{chosen} {setting('ratings.zero', zero)}", f"stars, where {lowest:g} {meaning}")
        for zero, meaning in _ZEROS.items()
    ]


def _ask_about_scale(draft: ConfigDraft, column: Profile) -> None:
    if not column.is_number:
        return
    if (lowest := _doubtful_value(draft, column)) is not None:
        share = (column.numbers == lowest).mean()
        draft.ask(
            f"{column.name} is {lowest:g} on {share:.1%} of rows. What does that mean?",
            [Answer(setting("ratings.zero", zero), f"it {says}") for zero, says in _ZEROS.items()],
        )
    if neutral := _doubtful_neutral(draft, column):
        answers = [Answer(setting("ratings.neutral", f"{neutral:g}"), "stars; less is a dislike")]
        if ("ratings", "column") in draft.notes:
            answers.append(Answer(setting(f"ratings.weights.{column.name}", 1), "a count"))
        text = f"As stars, most of {column.name} ({column.sizes()}) would be dislikes. What is it?"
        draft.ask(text, answers)


def _doubtful_neutral(draft: ConfigDraft, column: Profile) -> float | None:
    """Returns the scale's middle if so much lies below it that the column may be a count."""
    if draft.get("ratings", "neutral") or draft.get("model", "feedback") == "explicit":
        return None
    positive = column.numbers[column.numbers > 0]
    is_signed = column.numbers[column.numbers < 0].nunique() > 1
    middle = column.numbers.quantile(0.99, interpolation="nearest") / 2
    return middle if not is_signed and (positive < middle).mean() > _MOST_DISLIKES else None


def _doubtful_value(draft: ConfigDraft, column: Profile) -> float | None:
    """Returns the value that may mean "not rated": 0 or a lone negative below several levels."""
    levels = {*column.numbers, *column.bounds}
    negatives = {level for level in levels if level < 0}
    if draft.get("ratings", "zero") or sum(level > 0 for level in levels) < 2:
        return None
    if len(negatives) == 1 and max(levels) >= 4:
        return min(negatives)
    return 0.0 if 0 in levels and not negatives else None
