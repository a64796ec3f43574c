import sys

import pytest

from recsys_spark.errors import ConfigError
from tests.helpers import config_of, daily_log


@pytest.mark.parametrize(
    "section", [{"model": {"name": "lstm"}}, {"ranker": {"name": "wide_deep"}}]
)
def test_the_missing_extra_is_named_before_any_work(run_job, tmp_path, monkeypatch, section):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ConfigError, match=r"recsys-spark\[deep\]"):
        run_job({"source": daily_log(tmp_path), **section})
    assert not list(tmp_path.glob("out/runs/*/ratings"))


def test_the_lstm_needs_times():
    with pytest.raises(ValueError, match=r"lstm needs source\.time"):
        config_of(model={"name": "lstm"})
