"""Which day a scheduler's command runs for, and which earlier run satisfies it."""

import json
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from recsys_spark.config.loading import as_date
from recsys_spark.errors import ConfigError
from recsys_spark.runs.store import RunStore
from tests.helpers import config_of, daily_log, invoke


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_yesterday_is_that_of_the_source_s_time_zone(zone):
    config = config_of({"path": "unused", "timezone": zone})
    assert as_date("yesterday", config) == datetime.now(ZoneInfo(zone)).date() - timedelta(1)
    assert as_date("2026-03-15", config) == date(2026, 3, 15)
    for text in ("", "2026-02-30", "15/03/2026"):
        with pytest.raises(ConfigError, match="--date must be"):
            as_date(text, config)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("began", "is_whole"),
    [(datetime(2026, 3, 15, 15, 59), False), (datetime(2026, 3, 15, 16, 1), True)],
)
def test_a_run_made_before_its_day_ended_does_not_satisfy_resume(
    spark, run_job, job_file, tmp_path, capsys, began, is_whole
):
    """The day ends at 16:00 UTC in Shanghai."""
    source = daily_log(tmp_path) | {"timezone": "Asia/Shanghai"}
    job = {"source": source, "model": {"name": "popular"}}
    run_job(job, run_id="early", day=date(2026, 3, 15))
    early = RunStore(spark, str(tmp_path / "out")).open("early")
    early.manifest.started = began.replace(tzinfo=UTC)
    early.save_manifest()

    def resume(*options):
        command = "run", job_file(job), "--date", "2026-03-15", "--resume", "--json", *options
        status, output, _ = invoke(capsys, *command)
        return json.loads(output)["run_id"] if status == 0 else status

    assert resume("--run-id", "early") == ("early" if is_whole else 2)
    live = resume()
    assert (live == "early") == is_whole
    assert resume() == live == (tmp_path / "out/CURRENT").read_text()
