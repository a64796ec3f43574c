"""The kernels as executors meet them: zipped, cold, and on other processors."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.deployment

# Fits and ranks with both solvers, and checks the result against NumPy.
WORKER = """
import numpy as np
import recsys_spark
from recsys_spark.matrix import fit

ratings = np.random.default_rng(0).integers(1, 6, (40, 30))
for solver in ("cg", "cholesky"):
    model = fit(ratings, feedback="explicit", rank=20, regularization=0.1, solver=solver,
                biases=False)
    x, y = model.user_factors, model.item_factors
    assert np.allclose(x, np.linalg.solve(y.T @ y + 3 * np.eye(20), y.T @ ratings.T).T, atol=1e-3)
assert np.array_equal(model.recommend(k=3)[0], np.argsort(-(x @ y.T))[:, :3])
print(recsys_spark.__file__)
"""


def run_at_once(workers, folder, **environment):
    command, environment = [sys.executable, "-W", "error", "-c", WORKER], os.environ | environment
    started = [
        subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)
        for _ in range(workers)
    ]
    places = [process.communicate()[0] for process in started]
    assert [process.returncode for process in started] == [0] * workers
    return places


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "folder"])
def test_with_nowhere_to_write(tmp_path, zipped):
    # A file where a folder should be stops even root.
    code, home = tmp_path / "code", tmp_path / "home"
    shutil.copytree(ROOT / "recsys_spark", code / "recsys_spark", ignore=lambda *_: ["__pycache__"])
    home.touch()
    (code / "recsys_spark/kernels/__pycache__").touch()
    path = shutil.make_archive(code, "zip", code) if zipped else str(code)
    unwritable = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(home))
    places = run_at_once(2, tmp_path, PYTHONPATH=path, **unwritable)
    assert all(place.startswith(path) for place in places)


def test_cold_workers_share_one_cache(tmp_path):
    run_at_once(4, tmp_path, NUMBA_CACHE_DIR=str(tmp_path))
    cached = sorted(file.name.split(".")[0] for file in tmp_path.rglob("*.nbc"))
    assert cached == ["cholesky", "conjugate_gradient", "rotation", "top_k"]
    run_at_once(1, tmp_path, NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("processor", ["x86-64", "haswell"], ids=["SSE2", "AVX2"])
def test_without_avx512(tmp_path, processor):
    run_at_once(
        1, tmp_path, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=str(tmp_path)
    )
