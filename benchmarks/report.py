"""The results as Markdown tables and a chart."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.contenders import Figures

COLUMNS = ("ingest", "encode", "train", "set-up", "iterations", "recommend", "job")
HEADINGS = {"set-up": "of it, set-up", "iterations": "of it, iterations"}
STAGES = ("ingest", "encode", "train", "recommend")

# What is compared, the numerator and the denominator. "library" is the faster of the two.
RATIOS = [
    ("Training: MLlib / ours", "stock train", "als train"),
    ("Training: MLlib / ours with the exact solver", "stock train", "als-cholesky train"),
    ("Training: MLlib / ours through the shuffle", "stock train", "als-shuffle train"),
    ("Training: MLlib / ours without mapped files", "stock train", "als-unmapped train"),
    ("Training: MLlib with our Spark settings / ours", "mllib_als train", "als train"),
    ("Iterations: ours on Spark / the faster library", "als iterations", "library iterations"),
    ("Iterations: our kernels / the faster library", "kernels iterations", "library iterations"),
    ("Top-K with decoding: MLlib / ours", "stock recommend", "als recommend"),
    ("Whole job: stock / ours", "stock job", "als job"),
    ("Whole job: stock / ours with its warm-up", "stock job", "als-warm-up job"),
    ("Whole job: stock / ours without mapped files", "stock job", "als-unmapped job"),
    ("Whole job: ours with times / ours", "als-timed job", "als job"),
    ("Whole job: stock / the default job's first night", "stock job", "first-night job"),
    ("Whole job: stock / the default job's later night", "stock job", "later-night job"),
    ("Ingest: ours / DuckDB", "als ingest", "duckdb ingest"),
    ("Whole job: stock / item_cf", "stock job", "item_cf job"),
    ("Whole job: stock / user_cf", "stock job", "user_cf job"),
]


def tables(results: dict[str, Figures]) -> str:
    lines = [
        "",
        _row("seconds", *(HEADINGS.get(key, key) for key in COLUMNS), "peak GiB", "NDCG@20"),
        _row(*["---"] * 10),
    ]
    for name, figures in results.items():
        times = (_seconds(figures, key) for key in COLUMNS)
        ndcg = "" if figures.ndcg is None else f"{figures.ndcg:.4f}"
        lines.append(_row(name, *times, f"{figures.peak_gib:.1f}", ndcg))
    seconds = {
        f"{name} {key}": time for name, of in results.items() for key, time in of.seconds.items()
    }
    if {"implicit", "irspack"} <= set(results):
        seconds["library iterations"] = min(
            seconds["implicit iterations"], seconds["irspack iterations"]
        )
    ratios = [
        _row(label, f"{seconds[above] / seconds[below]:.2f}")
        for label, above, below in RATIOS
        if above in seconds and below in seconds
    ]
    if ratios:
        lines += ["", _row("Ratio of times", ""), _row("---", "---"), *ratios]
    return "\n".join(lines)


def _seconds(figures: Figures, key: str) -> str:
    """The median, and the range if there were several rounds."""
    if key not in figures.seconds:
        return ""
    times = figures.notes["rounds"][key]
    spread = f" ({min(times):.1f} to {max(times):.1f})" if len(times) > 1 else ""
    return f"{figures.seconds[key]:.1f}{spread}"


def _row(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def draw_chart(results: dict[str, Figures], file: Path) -> None:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    jobs_axes, iterations_axes = figure.subplots(1, 2, width_ratios=[3, 2])
    jobs = {name: figures.seconds for name, figures in results.items() if "job" in figures.seconds}
    ends = [0.0] * len(jobs)
    for stage in (*STAGES, "start and stop"):
        times = [
            of.get(stage, of["job"] - end) for of, end in zip(jobs.values(), ends, strict=True)
        ]
        jobs_axes.barh(list(jobs), times, left=ends, label=stage)
        ends = [end + time for end, time in zip(ends, times, strict=True)]
    for row, end in enumerate(ends):
        jobs_axes.text(end, row, f" {end:.0f}", va="center")
    figure.legend(frameon=False, loc="outside lower left", ncols=5)
    trained = {
        name: of.seconds["iterations"] for name, of in results.items() if "iterations" in of.seconds
    }
    bars = iterations_axes.barh(list(trained), list(trained.values()), color="tab:green")
    iterations_axes.bar_label(bars, fmt="%.1f", padding=3)
    for axes, title in (
        (jobs_axes, "The whole job"),
        (iterations_axes, "Ten iterations, without set-up"),
    ):
        axes.set(title=title, xlabel="seconds")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=100)
