"""Keeps a run's behaviours, and the weights that it used, in its manifest."""

from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.results import BehaviourFacts


def of_run(manifest: Manifest) -> Behaviours | None:
    """Returns the behaviours with the weights that the run used, if it tracks them."""
    facts = list(manifest.behaviours.values())
    if not facts:
        return None
    return Behaviours(
        names=tuple(manifest.behaviours),
        weights=tuple(each.learned or each.weight for each in facts),
        kinds=tuple(each.kind for each in facts if each.kind is not None),
        target=sum(each.is_target << number for number, each in enumerate(facts)),
    )


def facts_of(configured: Behaviours | None, used: Behaviours | None) -> dict[str, BehaviourFacts]:
    """The reverse of `of_run`."""
    if not (configured and used):
        return {}
    return {
        name: BehaviourFacts(
            kind=used.kinds[number] if number < len(used.kinds) else None,
            weight=configured.weights[number],
            learned=None if used == configured else used.weights[number],
            is_target=bool(used.target >> number & 1),
        )
        for number, name in enumerate(used.names)
    }
