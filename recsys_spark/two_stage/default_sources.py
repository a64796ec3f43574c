"""The candidate sources that are tried beside the main model, unless the config lists others."""

from collections.abc import Mapping

from recsys_spark.config.model import ModelConfig
from recsys_spark.config.schema import Config
from recsys_spark.dataset.shape import Shape
from recsys_spark.engine.spark.resources import Budget
from recsys_spark.models.spec import ModelSpec
from recsys_spark.recommend.sharding import ID_BYTES

# UserCF broadcasts every rating, and compares each user with thousands of others.
_MOST_RATINGS_FOR_USER_CF = 2_000_000
# In ItemCF, every block of items scans every other, so the cost grows with the square of the data.
_MOST_RATINGS_FOR_ITEM_CF = 500_000_000
_BYTES_PER_NEIGHBOUR = 16  # as broadcast, and in the inverted index
_FEWEST_NEIGHBOURS, _NEIGHBOURS = 10, 100


def sources_for(config: Config, shape: Shape, budget: Budget) -> dict[str, ModelSpec]:
    """Returns the sources by label, from the simplest to the costliest."""
    if config.candidates:
        return {label: model.spec for label, model in config.candidates.items()}
    dated, main = config.source.dated, config.model.spec
    room = (budget.broadcast_bytes // shape.items - ID_BYTES) // _BYTES_PER_NEIGHBOUR
    links = {"neighbours": max(_FEWEST_NEIGHBOURS, min(_NEIGHBOURS, room))}
    tried: list[tuple[str, bool, Mapping[str, int | None]]] = [
        ("trending", dated, {}),
        ("repeat", config.predicts_repeats, {}),
        ("als_trending", dated and main.folds_in, {}),
        ("covisitation", dated, links),
        ("als_neighbours", dated and main.folds_in, links),
        (
            "item_cf",
            shape.ratings <= _MOST_RATINGS_FOR_ITEM_CF,
            links | {"half_life_days": 30 if dated else None},
        ),
        (
            "user_cf",
            shape.ratings <= _MOST_RATINGS_FOR_USER_CF,
            {"half_life_days": 7 if dated else None},
        ),
    ]
    return {
        name: ModelConfig(name=name, **settings).spec
        for name, applies, settings in tried
        if applies and name != main.name
    }
