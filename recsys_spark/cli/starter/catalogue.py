"""Suggests which columns of a catalogue are its ids, title, texts, attributes and release dates."""

from collections.abc import Sequence

from recsys_spark.cli.starter import words
from recsys_spark.cli.starter.draft import Answer, ConfigDraft, setting
from recsys_spark.cli.starter.profiles import Profile, TableSample, named
from recsys_spark.tables.columns import folded

_TITLE = {"title", "name", "headline", "名称", "标题"}
_CATEGORY = {"category", "categories", "genre", "genres", "类别", "分类", "类目"}
_TEXT = {
    "description",
    "synopsis",
    "summary",
    "overview",
    "plot",
    "keywords",
    "tags",
    "简介",
    "标签",
}
_RELEASE = {"release", "released", "publish", "published", "launch", "launched", "premiere", "上架"}
_RELEASE |= {"available", "from", "since", "start", "added", "listed", "created"}
_ENDING = {"to", "until", "till", "end", "expiry", "expires"}
# Such a column changes with the log, so a ranker would learn from what came after its cut-offs.
_MEASURED = {"views", "count", "sales", "sold", "likes", "clicks", "rating", "ratings", "votes"}
_MEASURED |= {"popularity", "rank", "reviews", "score", "stock", "available", "status", "state"}
_WORDS_OF_A_TEXT, _MOST_SUGGESTED = 6, 5


def guess_catalogue(draft: ConfigDraft, sample: TableSample, logged: set[str]) -> None:
    """Fills in the keys of `catalogue` that are not given. `logged` has some of the log's items."""
    columns = [each for each in sample.profiles() if not each.is_constant]
    if not draft.get("catalogue", "item"):
        _guess_item(draft, sample.profiles(), logged)

    def suggest(key: str, found: Sequence[Profile], why: str, several: bool = False) -> None:
        names = [each.name for each in found if each in _unused(draft, columns)]
        if names and key not in draft.tree["catalogue"]:
            draft.guess(("catalogue", key), names[:_MOST_SUGGESTED] if several else names[0], why)

    texts = [each for each in columns if not (each.is_number or each.is_time)]
    titles = sorted(_with_words(texts, _TITLE), key=lambda each: -each.distinct)
    suggest("title", titles, "by its name")
    suggest("categories", _with_words(texts, _CATEGORY), "by its name")
    releases = [each for each in _with_words(columns, _RELEASE) if each.is_time]
    releases = [each for each in releases if not _ENDING & set(each.words)]
    suggest("released", releases, "an item is listed from that day on, even before its first event")
    suggest("keywords", list(filter(_is_text, texts)), "they hold free text", several=True)
    attributes = list(filter(_is_attribute, columns))
    suggest("attributes", attributes, "labels that items share, or numbers", several=True)
    for column in _unused(draft, columns):
        is_measured = _MEASURED & set(column.words)
        what = "it may change with the events" if is_measured else "no use was found for it"
        draft.unused[f"{column.name}, of the catalogue"] = what


def _guess_item(draft: ConfigDraft, columns: Sequence[Profile], logged: set[str]) -> None:
    """The ids have the log's name or its values. Small numbers match by chance, so names lead."""
    matches = {each.name: len(logged & set(each.values)) for each in columns}
    same_name = named(columns, [draft.get("source", "item")])
    like_ids = _with_words(columns, {*words.ID, *words.ITEM})
    found = [each for each in like_ids if matches[each.name]] or [
        each for each in columns if matches[each.name] and each.distinct >= 0.9 * len(each.values)
    ]
    if same_name:
        draft.guess(("catalogue", "item"), same_name[0].name, "it has the name of the log's column")
    elif found:
        best = max(found, key=lambda each: matches[each.name])
        draft.guess(("catalogue", "item"), best.name, "it holds the log's item ids")
    else:
        answers = [Answer(setting("catalogue.item", each.name)) for each in like_ids or columns]
        draft.ask("Which column of the catalogue has the log's item ids?", answers)


def _unused(draft: ConfigDraft, columns: Sequence[Profile]) -> list[Profile]:
    keys = "item", "title", "categories", "released", "keywords", "attributes"
    values = (draft.get("catalogue", key) or [] for key in keys)
    used = {folded(name) for each in values for name in ([each] if isinstance(each, str) else each)}
    return [each for each in columns if folded(each.name) not in used]


def _with_words(columns: Sequence[Profile], vocabulary: set[str]) -> list[Profile]:
    return [each for each in columns if vocabulary & set(each.words)]


def _is_text(column: Profile) -> bool:
    return (
        bool(_TEXT & set(column.words)) or column.values.str.count(" ").mean() >= _WORDS_OF_A_TEXT
    )


def _is_attribute(column: Profile) -> bool:
    if column.is_time or _MEASURED & set(column.words):
        return False
    return column.distinct <= 0.8 * len(column.values) or (column.is_number and not column.is_whole)
