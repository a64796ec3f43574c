"""python -m benchmarks.tree_kernel: scoring boosted trees on one core, beside scikit-learn."""

import timeit

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from recsys_spark.kernels.trees import score_forest
from recsys_spark.two_stage.fitting import TREE_SETTINGS, convert_forest

FEATURES, ROWS = 38, 200_000


def main() -> None:
    random = np.random.default_rng(0)
    columns = random.normal(size=(FEATURES, ROWS)).astype(np.float32)
    odds = random.normal(size=FEATURES) @ np.tanh(columns) / 3 + columns[0] * columns[1]
    table = np.ascontiguousarray(columns.T, np.float64)  # the layout that the library is fastest on
    library = HistGradientBoostingClassifier(**TREE_SETTINGS)
    library.fit(table, odds + random.logistic(size=ROWS) > 3)
    forest, _ = convert_forest(library)
    calls = {
        "ours": lambda: score_forest(forest, list(columns), ROWS),
        "scikit-learn": lambda: library.decision_function(table),
    }
    with threadpool_limits(1):
        ours, theirs = (call() for call in calls.values())
        print(f"Scores of {ROWS:,} synthetic rows differ by at most {abs(ours - theirs).max():.1e}")
        for name, call in calls.items():
            seconds = np.median(timeit.repeat(call, number=1, repeat=5))
            print(f"{name}: {1e6 * seconds / ROWS:.3f} µs a row")


if __name__ == "__main__":
    main()
