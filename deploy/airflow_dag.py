"""A DAG for Airflow 3 that runs the job each night. Copy it, and set the four constants."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Param
from airflow.timetables.trigger import CronTriggerTimetable

FOLDER = "/srv/recs"
COMMAND = ".venv/bin/recsys-spark run job.yaml"  # or a cluster's command, up to --date
TIMEZONE = "UTC"  # the config's source.timezone
RETRY_DELAY = timedelta(minutes=30)


def last_whole_day(dag_run):
    """The day before the one on which the run was due or was triggered. Retries keep it.

    {{ ds }} would be that day itself, of which only a part has happened.
    """
    due = dag_run.logical_date or dag_run.run_after
    return due.astimezone(ZoneInfo(TIMEZONE)).date() - timedelta(days=1)


with DAG(
    "recsys_spark",
    schedule=CronTriggerTimetable("0 3 * * *", timezone=TIMEZONE),
    start_date=datetime(2026, 1, 1, tzinfo=ZoneInfo(TIMEZONE)),
    catchup=False,
    max_active_runs=1,
    params={"date": Param(None, "The last day to read.", type=["null", "string"], format="date")},
    user_defined_macros={"last_whole_day": last_whole_day},
):
    BashOperator(
        task_id="recommendations",
        bash_command=f'{COMMAND} --date "$DAY" --resume',
        env={"DAY": "{{ params.date or last_whole_day(dag_run) }}"},
        append_env=True,
        cwd=FOLDER,
        retries=2,
        retry_delay=RETRY_DELAY,
    )
