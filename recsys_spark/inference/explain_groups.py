"""Says why a list lacks an episode or a variant, by the code that chose the list's members."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from recsys_spark.config.recommend import Recommend
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.kernels.lists import Ragged
from recsys_spark.recommend.groups.building import member_choice
from recsys_spark.recommend.groups.progress import read_progress
from recsys_spark.recommend.rules.base import Question
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.user_batch import UserBatch


def group_reasons(
    data: Dataset, asked: Question, history: pa.RecordBatch, filtered: Callable[[str], list[str]]
) -> list[str]:
    """The item is a member of a group. `filtered` gives the reasons of the filters for any id."""
    groups, facts = data.groups, asked.facts
    assert groups
    (member,) = groups.members(pa.array([asked.item]))
    group, listed = groups.by_member[member], groups.numbers(pa.array(asked.listed, pa.string()))
    sibling = next((asked.listed[at] for at in np.flatnonzero(listed == group)), None)
    is_seen, own = _standing(data, asked, history, group)
    is_alone = groups.starts[group + 1] - groups.starts[group] == 1
    if facts.only_seen and not own:
        if facts.continue_watching:
            return ["the user has not begun it, or has finished it"]
        return ["the list has only the user's own items, and this is not one"]
    if not groups.episodes[group] or (facts.only_seen and not facts.continue_watching):
        if is_seen:
            return ["the user has seen it" + " or another variant of it" * (not is_alone)]
        return [f"the list has another variant of it, {sibling}"] if sibling else []
    if not groups.rows["is_episode"][member].as_py():
        return ["it is a special, which has no place in the order of its series"]
    if is_seen:
        return ["the user has finished its series"]
    coming = own or groups.leads[group].as_py()
    if coming == asked.item:
        return []
    reason = f"the user's next episode of its series is {coming}"
    against = " and ".join(filtered(coming))
    return [f"{reason}, which is left out since {against}" if against else reason]


def _standing(
    data: Dataset, asked: Question, history: pa.RecordBatch, group: int
) -> tuple[bool, str | None]:
    """Returns whether the group is seen and the user's own member, if every item were eligible."""
    assert data.groups
    keys = {"exclude_seen", "only_seen", "continue_watching"}
    settings = Recommend.model_validate(asked.facts.model_dump(include=keys))
    # With the leads as the items, an item's index is its group's number.
    choice = member_choice(data, settings, SideTables(groups=data.groups), data.groups.leads, None)
    assert choice
    user = choice.prepared(UserBatch(history, pa.nulls(1), Ragged.nothing(1)))
    entries = read_progress(user.table)[1]
    own = data.groups.ids.take(entries["member"][entries["item"] == group]).to_pylist()
    return group in user.seen.items, next(iter(own), None)
