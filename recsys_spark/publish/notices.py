"""What is odd about a run's carousels. It is reported, and does not hold the main list back."""

from statistics import median_low

from recsys_spark.config.publishing import Gate
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.nights import LENGTH, summarise_night


def carousel_notices(run: Manifest, gate: Gate) -> list[str]:
    """Returns a sentence for each carousel that is empty, or much shorter than on recent nights."""
    notices, tonight = [], summarise_night(run).figures
    for name in run.carousels:
        length = tonight[LENGTH + name]
        earlier = (night.figures.get(LENGTH + name) for night in run.earlier_nights)
        usual = median_low([each for each in earlier if each is not None] or [0])
        if not length:
            notices.append(f"The carousel {name} is empty, since nothing qualifies for it.")
        elif length < gate.min_lists_share * usual:
            notices.append(
                f"The carousel {name} has shrunk to {length:.1f} items a list, from {usual:.1f}."
            )
    return notices
