"""One-machine ALS on a matrix that is already in memory: our kernels, implicit and irspack."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

THREADS = os.cpu_count() or 1

# A fit returns the users' and items' vectors, and a function that makes every user's top K.
Fitted = tuple[Any, Any, Callable[[], object]]


def kernels(matrix: Any, task: dict[str, Any], solver: Any = "cg") -> Fitted:
    from recsys_spark.matrix import fit

    settings = {key: task[key] for key in ("rank", "iterations", "alpha", "regularization")}
    model = fit(matrix, solver=solver, **settings)
    return model.user_factors, model.item_factors, lambda: model.recommend(matrix, task["k"])


def plain_lambda(matrix: Any, task: dict[str, Any]) -> float:
    """The libraries' lambda is not scaled by a row's count, so they get the average user's."""
    return task["regularization"] * matrix.nnz / matrix.shape[0]


def implicit(matrix: Any, task: dict[str, Any]) -> Fitted:
    from implicit.cpu.als import AlternatingLeastSquares

    confidence = matrix.copy()
    confidence.data = 1 + task["alpha"] * confidence.data
    with threadpool_limits(1, "blas"):  # as its documentation asks
        model = AlternatingLeastSquares(
            task["rank"], plain_lambda(matrix, task), iterations=task["iterations"], random_state=0
        )
        model.fit(confidence, show_progress=False)
    users = np.arange(matrix.shape[0])
    return model.user_factors, model.item_factors, lambda: model.recommend(users, matrix, task["k"])


def irspack(matrix: Any, task: dict[str, Any]) -> Fitted:
    from irspack import IALSRecommender
    from irspack.utils.id_mapping import retrieve_recommend_from_score

    model = IALSRecommender(
        matrix * task["alpha"],
        n_components=task["rank"],
        alpha0=1.0,
        reg=plain_lambda(matrix, task),
        nu=0.0,
        loss_type="ORIGINAL",
        train_epochs=task["iterations"],
        n_threads=THREADS,
    ).learn()

    def top_k() -> None:
        for start in range(0, matrix.shape[0], 1024):
            scores = model.get_score_remove_seen_block(start, min(start + 1024, matrix.shape[0]))
            retrieve_recommend_from_score(scores, [], task["k"], THREADS)

    return model.get_user_embedding(), model.get_item_embedding(), top_k


LIBRARIES: dict[str, Callable[[Any, dict[str, Any]], Fitted]] = {
    "kernels": kernels,
    "kernels-cholesky": lambda matrix, task: kernels(matrix, task, "cholesky"),
    "implicit": implicit,
    "irspack": irspack,
}


def main(name: str, matrix_file: str, output: Path, task: dict[str, Any]) -> None:
    matrix, fit = sparse.csr_matrix(sparse.load_npz(matrix_file)), LIBRARIES[name]
    times = [time.monotonic()]
    fit(matrix[:200], task | {"iterations": 1})[2]()  # imports and compiles
    times.append(time.monotonic())
    users, items, top_k = fit(matrix, task)
    times.append(time.monotonic())
    top_k()
    times.append(time.monotonic())
    np.savez(output / "factors.npz", users=users, items=items)
    seconds = zip(("set-up", "iterations", "recommend"), np.diff(times), strict=True)
    print(json.dumps({"seconds": dict(seconds)}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), json.loads(sys.argv[4]))
