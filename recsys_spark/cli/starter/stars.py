"""Asks what a star column's values leave unclear: the meaning of 0, and the neutral rating."""

from recsys_spark.cli.starter.draft import Draft
from recsys_spark.cli.starter.profiles import Profile
from recsys_spark.cli.starter.questions import Answer, setting

_MOST_DISLIKES = 0.7  # the same limit as in `ingest.ratings`
_ZEROS = {"unrated": "means not rated", "lowest": "is the worst rating"}


def star_answers(draft: Draft, column: Profile) -> list[Answer]:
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


def ask_about_scale(draft: Draft, column: Profile) -> None:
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


def _doubtful_neutral(draft: Draft, column: Profile) -> float | None:
    """Returns the scale's middle if so much lies below it that the column may be a count."""
    if draft.get("ratings", "neutral") or draft.get("model", "feedback") == "explicit":
        return None
    positive = column.numbers[column.numbers > 0]
    is_signed = column.numbers[column.numbers < 0].nunique() > 1
    middle = column.numbers.quantile(0.99, interpolation="nearest") / 2
    return middle if not is_signed and (positive < middle).mean() > _MOST_DISLIKES else None


def _doubtful_value(draft: Draft, column: Profile) -> float | None:
    """Returns the value that may mean "not rated": 0 or a lone negative below several levels."""
    levels = {*column.numbers, *column.bounds}
    negatives = {level for level in levels if level < 0}
    if draft.get("ratings", "zero") or sum(level > 0 for level in levels) < 2:
        return None
    if len(negatives) == 1 and max(levels) >= 4:
        return min(negatives)
    return 0.0 if 0 in levels and not negatives else None
