"""The vocabulary for interpreting column names and event kinds, in English and Chinese."""

import re
from collections.abc import Iterable, Mapping


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


USER = _set(
    "user uid customer cust person member visitor client buyer reviewer shopper loyalty subscriber "
    "player viewer listener reader 用户 会员 客户"
)
ACCOUNT = _set("account imei")  # means the user, unless another column has a USER word
SHARED = _set("device session cookie card terminal till 设备")  # perhaps a user, but never assumed
ITEM = _set("item iid product sku asin isbn ean upc barcode goods stock 商品")
MEDIA = _set(
    "content article aid movie film video artist track song album book game anime recipe place "
    "venue business poi post news course app doc 视频"
)
ID = _set("id code no nr num number key uuid 编号")
LABEL = _set("name title 名称")
RECORD = _set("order invoice transaction receipt basket review event row line request 订单")

TIME = _set("time timestamp ts date datetime day dt at created 时间 时间戳 日期")
OTHER_TIME = _set("birth dob signup registration registered joined release publish upload expiry")
DURATION = _set("time duration playtime hours minutes seconds secs ms 时长")
UNIT = _set("ms sec secs seconds millis unix epoch utc local usd eur gbp cents kg")
STARS = _set("rating ratings stars star 评分")
SCORE = _set("score overall")  # means stars only if the values look like stars
KIND = _set("event action behavior behaviour interaction activity 行为")
TYPE = _set("type kind 类型")
COUNT = _set("count cnt quantity qty units weight times 数量 次数")
ATTRIBUTE = _set(
    "country city region state province zip zipcode postcode location address latitude longitude "
    "lat lon lng language locale currency price cost discount tax vat fare shipping payment brand "
    "category categories cat genre genres department color colour size description summary text "
    "url referrer ip browser os platform version agent channel source medium campaign store shop "
    "branch cashier seller supplier gender sex age occupation email phone year month week weekday "
    "hour hourmin position page tab index unnamed duration length verified helpful "
    "类目 品类 品牌 价格 城市 省份 性别 年龄"
)

PURCHASE = 5
_RETURNS = _set("cancel cancellation refund return 退货 退款 取消")
# The first group that has one of a kind's words gives its weight.
_ACTIONS = (
    (-2, _set("dislike hate hide thumbsdown downvote 不喜欢")),
    (0, _set("impression exposure skip remove unlike unfollow 曝光") | _RETURNS),
    (PURCHASE, _set("buy bought purchase order transaction checkout pay 购买 下单")),
    (4, _set("comment share forward review 评论 分享")),
    (3, _set("like love praise fav favorite favourite bookmark save follow cart addtocart")),
    (3, _set("collect wishlist thumbsup upvote 收藏 加购 点赞")),
    (1, _set("view pv pageview click play watch listen read open visit finish 浏览 点击 播放")),
)
_ENDINGS = ("", "s", "es", "d", "ed", "led", "ped", "ing")
ACTION = frozenset(word + end for _, words in _ACTIONS for word in words for end in _ENDINGS)
FILLER = _set("is has was of to from add added created n num long page detail total")

_CONTAINERS = _set("events event items products lines data payload properties props context")
_KNOWN = frozenset().union(
    *(USER, ACCOUNT, SHARED, ITEM, MEDIA, ID, LABEL, RECORD, TIME, OTHER_TIME, DURATION, UNIT),
    *(STARS, SCORE, KIND, TYPE, COUNT, ATTRIBUTE, ACTION, FILLER, ["unit"]),
)
_HAN = "\u4e00-\u9fff"  # Chinese characters, whose words have no spaces between them
_HAN_WORDS = sorted((word for word in _KNOWN if not word.isascii()), key=len, reverse=True)
_WORD = re.compile("|".join([*_HAN_WORDS, f"[{_HAN}]", rf"[^\W_{_HAN}]+"]))


def split_words(name: str) -> list[str]:
    """Splits a name into lower-case words. A generic parent, as in events.sku, is dropped."""
    parent, _, leaf = name.rpartition(".")
    if parent.lower() in _CONTAINERS and leaf.lower() not in ID | LABEL:
        name = leaf
    elif parent.lower() in _CONTAINERS:
        name = f"{parent.lower().removesuffix('s')} {leaf}"
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return [part for word in _WORD.findall(spaced) for part in _parts(word)]


def _parts(word: str) -> list[str]:
    """Splits two known words that are written as one, such as visitorid."""
    halves = ([word[:at], word[at:]] for at in range(3, len(word) - 1))
    return [word] if word in _KNOWN else next((two for two in halves if {*two} <= _KNOWN), [word])


def is_named(words: Iterable[str], among: frozenset[str], beside: frozenset[str]) -> bool:
    """Whether some word is in `among`, and every other word is in `among` or `beside`."""
    found = set(words)
    return bool(found & among) and found <= among | beside


def action_weight(words: Iterable[str]) -> int | None:
    """Returns the weight of the action that the words mention, or None if there is none."""
    stems = _stems(words)
    return next((weight for weight, actions in _ACTIONS if stems & actions), None)


def _stems(words: Iterable[str]) -> set[str]:
    return {word.removesuffix(end) for word in words for end in _ENDINGS}


def kind_weight(kind: str) -> int | None:
    """Returns a kind's weight if all its words are known: "purchase failed" is no purchase."""
    words = split_words(kind)
    return action_weight(words) if is_named(words, ACTION, FILLER | ITEM | MEDIA) else None


def is_purchase(behaviour: str) -> bool:
    """Whether a kind of event, or a counter such as buy_cnt, is plainly a purchase."""
    words = split_words(behaviour)
    return (
        is_named(words, ACTION, FILLER | ITEM | MEDIA | COUNT) and action_weight(words) == PURCHASE
    )


def purchases_among(kinds: Mapping[str, float]) -> list[str]:
    """Picks the purchases among weighted kinds, by name or else by the weight that `init` advises.

    A checkout is one only if nothing else is.
    """
    named = [kind for kind, weight in kinds.items() if weight > 0 and is_purchase(kind)]
    unknown = (kind for kind in kinds if kind_weight(kind) is None)
    surely = [kind for kind in named if "checkout" not in split_words(kind)]
    return surely or named or [kind for kind in unknown if kinds[kind] >= PURCHASE]


def is_return(kind: str) -> bool:
    """Whether a kind takes back a purchase, as "order cancelled" does and "cancel like" doesn't."""
    others = [word for word in split_words(kind) if not _stems([word]) & _RETURNS]
    is_known = kind_weight(kind) == 0 and others != split_words(kind)
    return is_known and action_weight(others) in (None, PURCHASE)
