"""python -m benchmarks.nightly_ranker CONFIG...: `gbdt_ftrl` beside trees fitted each night.

A replay reuses earlier nights' examples, which a run cannot. That is turned off here, so that the
times are those of the `train` stage of real runs.
"""

import sys
import tempfile
from collections import defaultdict
from unittest.mock import patch

from recsys_spark.config.loading import load_config
from recsys_spark.engine.spark.session import spark_session
from recsys_spark.evaluation.replay import evaluate
from recsys_spark.progress import Progress
from recsys_spark.two_stage import training

RANKERS = "gbdt", "gbdt_ftrl"


class Times(Progress):
    def __init__(self) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def stage_finished(self, stage: str, seconds: float) -> None:
        self.seconds[stage].append(round(seconds, 1))


def main(configs: list[str]) -> None:
    gather, times = training.gather_examples, Times()
    with (
        tempfile.TemporaryDirectory() as output,
        patch.object(training, "gather_examples", lambda *arguments: gather(*arguments[:-1], {})),
    ):
        overrides = f"output.path={output}", f"evaluate.models=[{', '.join(RANKERS)}]"
        loaded = load_config(configs, overrides)
        with spark_session(loaded.config.session) as spark:
            found = evaluate(spark, loaded, None, times).manifest.evaluation
    for label in RANKERS:
        nights = times.seconds[f"train {label}"]
        print(f"{label}: NDCG@20 {found.models[label].metrics['ndcg@20']}, {sum(nights):.0f} s")
        print(f"  seconds by night: {nights}")
        print(f"  NDCG by night: {[round(value, 4) for value in found.by_label()[label]]}")


if __name__ == "__main__":
    main(sys.argv[1:])
