"""What a fitted ranker's examples say about its lists: chances, sources, and new items."""

import numpy as np

from recsys_spark.kernels.arrays import Floats
from recsys_spark.runs.results import RankerSummary
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.features import source_label
from recsys_spark.two_stage.fitting import BlendSums
from recsys_spark.two_stage.novelty_features import SHARE_OF_RATINGS
from recsys_spark.two_stage.rankers import Blend, Ranker

_MOST_BINS, _POSITIVES_PER_BIN = 20, 30
_LEAST_WEIGHT = 0.01
_FEWEST_NEW_POSITIVES = 30  # likes of items without a rating, for a ranker to be trusted with them


def describe_lists(summary: RankerSummary, ranker: Ranker, every: Examples) -> None:
    """Sets the summary's `chances`, `source_weights` and `ranks_new_items`."""
    examples = every.select_sources([each for each in every.sources if each in summary.used])
    scores = ranker.scores(examples.features.__getitem__, len(examples.labels))
    summary.chances = _chances(examples, scores)
    rows = np.ones_like(examples.labels)
    blend = (
        ranker if isinstance(ranker, Blend) else BlendSums.from_examples(examples, rows).solved()
    )
    summary.source_weights = {
        str(source_label(name)): max(weight, _LEAST_WEIGHT)
        for name, weight in zip(*blend, strict=True)
    }
    if (shares := examples.features.get(SHARE_OF_RATINGS)) is not None:
        summary.ranks_new_items |= int(examples.labels[shares == 0].sum()) >= _FEWEST_NEW_POSITIVES


def _chances(examples: Examples, scores: Floats) -> list[tuple[float, float]]:
    """Returns the mean score and the share of likes in bins that have equally many likes.

    The cases without a liked candidate keep no rows, so they lower every share alike.
    """
    positives = np.sort(scores[examples.labels])
    if not (count := min(_MOST_BINS, len(positives) // _POSITIVES_PER_BIN)):
        return []
    edges = np.unique(positives[np.arange(1, count) * len(positives) // count])
    bins = np.searchsorted(edges, scores, side="right")
    rows, sums, likes = (np.bincount(bins, each) for each in (None, scores, examples.labels))
    with_hits, used = (np.diff(examples.indptr) > 0).mean(), rows > 0
    shares = np.maximum.accumulate(with_hits * likes[used] / rows[used])
    return list(zip((sums[used] / rows[used]).tolist(), shares.tolist(), strict=True))
