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
_AUDIENCE = {"age", "maturity", "adult", "children", "kids", "region", "regions"}
_GROUP = {"series", "show", "parent", "franchise", "podcast", "style", "spu", "剧集"}
_PLACE = {"season", "episode", "ep", "chapter", "volume", "part", "季", "集"}
_NO_PLACE = {"id", "count", "total", "duration", "length", "seconds", "minutes"}
_LENGTH = {"duration", "runtime", "length", "seconds", "secs", "minutes", "ms", "时长"}
_PLAYING = {"play", "played", "playtime", "watch", "watched", "view", "viewed", "listen", "播放"}
_WORDS_OF_A_TEXT, _MOST_SUGGESTED = 6, 5


def guess_catalogue(
    draft: ConfigDraft, sample: TableSample, logged: set[str], log: Sequence[Profile] = ()
) -> None:
    """Fills in the keys of `catalogue` that are not given, and `ratings.watched`.

    `logged` has some of the log's items, and `log` its columns.
    """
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
    shared = [each for each in columns if each.distinct < len(each.values) and not each.is_time]
    named_groups = [each for each in _with_words(shared, _GROUP) if not _PLACE & set(each.words)]
    named_groups.sort(key=lambda each: not words.ID & set(each.words))
    suggest("group", named_groups, "a list holds one episode of a series, or one variant")
    if draft.get("catalogue", "group"):
        numbers = [each for each in columns if each.is_number and not _NO_PLACE & set(each.words)]
        order = [*_with_words(numbers, {"season"})[:1], *_with_words(numbers, _PLACE - {"season"})]
        order = [each for each in dict.fromkeys(order) if each.distinct < len(each.values)][:2]
        suggest("order", order, "a list holds the user's next episode", several=True)
    lengths = _with_words([each for each in columns if each.is_number], _LENGTH)
    if log and lengths and "duration" not in draft.tree["catalogue"]:
        _guess_watched(draft, lengths[0], log)
    suggest("keywords", list(filter(_is_text, texts)), "they hold free text", several=True)
    attributes = list(filter(_is_attribute, columns))
    suggest("attributes", attributes, "labels that items share, or numbers", several=True)
    for column in _unused(draft, columns):
        is_measured = _MEASURED & set(column.words)
        what = "it may change with the events" if is_measured else "no use was found for it"
        if (_ENDING | _AUDIENCE) & set(column.words):
            what = "recommend.where or availability could use it; see the guide on streaming"
        draft.unused[f"{column.name}, of the catalogue"] = what


def _guess_watched(draft: ConfigDraft, length: Profile, log: Sequence[Profile]) -> None:
    """Rates the log's play time against the items' lengths, if they seem to share a unit."""
    given = named(log, [draft.get("ratings", "watched")])
    times = given or [each for each in log if each.is_number and _is_play_time(each)]
    if not times or draft.get("ratings", "column"):
        return
    played, whole = (each.numbers[each.numbers > 0] for each in (times[0], length))
    if not (given or 0.1 < played.quantile(0.9) / whole.median() < 10):
        draft.remarks.append(
            f"{times[0].name} and the catalogue's {length.name} seem to be in different units. "
            "In one unit, they could be ratings.watched and catalogue.duration."
        )
        return
    draft.guess(("catalogue", "duration"), length.name, "by its name")
    if given:
        return
    name, ratings = times[0].name, draft.tree["ratings"]
    draft.notes.pop(("ratings",), None)
    draft.guess(("ratings", "watched"), name, "a rating follows the share that was watched")
    for each in (ratings.get("weights", {}), draft.counters, draft.unused):
        each.pop(name, None)
    draft.notes.pop(("ratings", "weights", name), None)
    if not ratings.get("weights"):
        ratings.pop("weights", None)
    for kind in draft.get("ratings", "events", "weights") or ():
        if _PLAYING & set(words.split_words(kind)) and words.kind_weight(kind) == 1:
            draft.guess(("ratings", "events", "weights", kind), 0, "it counts by its play time")


def _is_play_time(column: Profile) -> bool:
    own = set(column.words)
    says_time = own & (words.DURATION | {"mins", "sec"}) or "watched" in own
    return bool(says_time and own & (_PLAYING | {"duration"}) and not column.is_flag)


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
    keys = ["item", "title", "categories", "released", "keywords", "attributes"]
    keys += ["group", "order", "duration"]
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
