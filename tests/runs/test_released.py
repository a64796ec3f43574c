"""release_0_1/ is what release 0.1.0 wrote for conf/toy.yaml. It must never be made again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from recsys_spark.live import LiveModel
from recsys_spark.reader import recommendations
from tests.helpers import ROOT, invoke

RELEASED = Path(__file__).parent / "release_0_1"


@pytest.mark.main_job
def test_a_run_of_format_1_opens_whole(spark, start_redis, tmp_path, capsys):
    shutil.copytree(RELEASED, tmp_path / "out")
    server = start_redis()
    settings = f"output.path={tmp_path}/out", f"source.path={ROOT}/data/toy.csv"
    settings += f"export.redis.url={server.url}", "model.warm_start=true"

    def call(command, *arguments):
        options = (f"--set={setting}" for setting in settings)
        status, output, errors = invoke(
            capsys, command, ROOT / "conf/toy.yaml", *arguments, *options, "--json"
        )
        assert status == 0, errors
        return json.loads(output)

    row = pd.read_parquet(RELEASED / "runs/old/recommendations").set_index("user").loc["1"]
    items, best = list(row["items"]), pytest.approx(row["scores"][0], abs=1e-3)
    assert [each["item"] for each in call("show", "1")["recommendations"]] == items
    assert call("explain", "1", items[0])["score"] == best
    assert LiveModel(tmp_path / "out").recommend({"1": 4, "3": 2, "4": 5})[0] == (items[0], best)

    assert call("run")["model"]["warm_start"] == "old"
    assert call("rollback")["live"] == call("status")["live"]["run_id"] == "old"
    assert recommendations(server.client, "1")["items"] == items
