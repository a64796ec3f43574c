"""python -m benchmarks.commands SIZE: the seconds that each command takes, on a synthetic log.

It needs redis-server on the path. Kernels are compiled afresh for each command.
"""

import argparse
import json
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from benchmarks import tables
from benchmarks.processes import measure
from benchmarks.tables import Size

SIZES = {
    "small": Size(users=5_000, items=2_560, pairs=100_000),
    "large": Size(users=100_000, items=51_200, pairs=3_000_000),
}
CAROUSELS = {"cheap": {"where": "price < 0.3", "k": 20}, "again": {"only_seen": True, "k": 20}}
FOLDED_IN = 1000  # events


@contextmanager
def redis_server() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


def commands(table: Path, work: Path, redis: str) -> dict[str, list[object]]:
    """Each command's arguments, by its name here. `fold-in` and `withdraw` need `run` first."""
    source = {"path": str(table / "log"), "user": "user", "item": "item", "time": "time"}
    sections = {
        "source": source,
        "export": {"redis": {"url": redis}},
        "output": {"path": str(work / "output")},
    }
    job, events = work / "job.yaml", work / "events.parquet"
    job.write_text(json.dumps(sections))
    last = pd.read_parquet(table / "log/27.parquet").tail(FOLDED_IN)
    last.assign(time=last["time"] + pd.Timedelta(hours=12)).to_parquet(events, index=False)
    catalogue = {"path": str(table / "catalogue.parquet"), "item": "item"}
    with_carousels = f"lists={json.dumps(CAROUSELS)}", f"catalogue={json.dumps(catalogue)}"
    with_carousels += f"output.path={work}/other", "export=null"
    return {
        "init": ["init", table / "log", "--out", work / "written.yaml"],
        "run": ["run", job],
        "fold-in": ["fold-in", job, "--events", events],
        "withdraw-item": ["withdraw", job, "--item", last["item"].mode()[0]],
        "withdraw-user": ["withdraw", job, "--user", last["user"].iloc[0]],
        "carousels": ["run", job, *(f"--set={each}" for each in with_carousels)],
        "evaluate": ["evaluate", job],
        "tune": ["tune", job, "--out", work / "tuned.yaml"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="default: every command")
    parser.add_argument("--folder", type=Path, default=Path("out/bench"))
    arguments = parser.parse_args()
    folder = arguments.folder.resolve() / "commands"
    table, work = tables.large_log(folder, SIZES[arguments.size]), folder / arguments.size
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    with redis_server() as redis:
        every = commands(table, work, redis)
        for name in arguments.only or every:
            run = measure([sys.executable, "-m", "recsys_spark", *every[name], "--json"])
            print(f"{name}: {run.seconds:.1f} s", run.result.get("seconds", ""), flush=True)


if __name__ == "__main__":
    main()
