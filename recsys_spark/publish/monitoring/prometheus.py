"""Writes a run's counts, times, metrics and outcome in Prometheus's text format."""

from collections.abc import Iterator
from typing import NamedTuple

from recsys_spark.config.publishing import Monitoring
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import only_warning
from recsys_spark.masking import masked
from recsys_spark.publish.monitoring import measures
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.store import METRICS, Run, RunStore

Labels = dict[str, str]


class Gauge(NamedTuple):
    name: str
    help: str
    samples: list[tuple[Labels, float]]


def write_for_run(run: Run, store: RunStore) -> None:
    (run.folder / METRICS).write_text(_text(list(_run_gauges(run.manifest)), store))


def write_for_job(last: Run, store: RunStore, config: Monitoring) -> None:
    """Writes the files to scrape, which describe the job's last run and its live one."""
    live = store.live()
    gauges = [*_run_gauges(last.manifest), *(_live_gauges(live.manifest) if live else ())]
    (store.root / METRICS).write_text(text := _text(gauges, store))
    if config.prometheus_file:
        Location(store.root.session, config.prometheus_file).write_text(text)


def refresh(store: RunStore, config: Monitoring) -> None:
    """Writes those files again from the manifests, after a command that ran no stage."""
    with only_warning("The job's metrics could not be written"):
        ended = (run for run in store.runs() if run.manifest.exit_status is not None)
        write_for_job(next(ended, None) or store.open_live(), store, config)


def _run_gauges(run: Manifest) -> Iterator[Gauge]:
    facts = {"run_id": run.run_id, "date": str(run.date or ""), "status": run.status}
    yield Gauge("run_info", "The run's id, date and status.", [(facts, 1)])
    if run.exit_status is not None:
        yield _single("run_exit_status", "0 for success, and 3 if held.", run.exit_status)
    yield _single("run_start_timestamp_seconds", "When it began.", run.started.timestamp())
    yield _by("stage", "run_stage_seconds", "The time of each finished stage.", run.seconds)
    yield _by("of", "run_size", "Its rows, events, users, items and lists.", measures.counts(run))
    yield _by("name", "run_figure", "What the gate measured.", measures.list_figures(run))
    ndcg = measures.validation_ndcg(run)
    yield _by("model", "run_validation_ndcg", "NDCG@20 of each option of the ranker.", ndcg)
    results = measures.metrics(run).items()
    samples = [({"model": model, "name": name}, value) for (model, name), value in results]
    yield Gauge("run_metric", "The results of its evaluation.", samples)


def _live_gauges(run: Manifest) -> Iterator[Gauge]:
    facts = {"run_id": run.run_id, "date": str(run.date)}
    yield Gauge("live_info", "The live run's id and date.", [(facts, 1)])
    started = run.started.timestamp()
    yield _single("live_start_timestamp_seconds", "When the live run began.", started)


def _single(name: str, text: str, value: float) -> Gauge:
    return Gauge(name, text, [({}, value)])


def _by(label: str, name: str, text: str, values: dict[str, float] | dict[str, int]) -> Gauge:
    return Gauge(name, text, [({label: key}, value) for key, value in values.items()])


def _text(gauges: list[Gauge], store: RunStore) -> str:
    """Formats the gauges. Every sample gets the label `output`, which identifies the job."""
    lines, job = [], {"output": masked(store.root.shown)}
    for name, text, samples in (gauge for gauge in gauges if gauge.samples):
        name = f"recsys_spark_{name}"
        lines += [f"# HELP {name} {text}", f"# TYPE {name} gauge"]
        lines += [f"{name}{{{_pairs(job | labels)}}} {value}" for labels, value in samples]
    return "\n".join(lines) + "\n"


def _pairs(labels: Labels) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    return ",".join(f'{key}="{value.translate(escapes)}"' for key, value in labels.items())
