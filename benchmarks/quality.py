"""python -m benchmarks.quality [NAME...]: untuned ALS beside tuned ALS and the other models."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

NAMES = ("gowalla", "citeulike", "deskdrop", "lastfm", "online_retail")
MODELS = ("als", "tuned", "mllib_defaults", "item_cf", "cosine", "user_cf", "popular")
METRIC = "ndcg@20"


def command(*arguments: object) -> Any:
    call = [sys.executable, "-m", "recsys_spark", *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(call))


def row(name: str, work: Path) -> str:
    config = f"conf/public/{name}.yaml", "--set", f"output.path={work}"
    tuned = command("tune", *config, "--out", work / "tuned.yaml")["best"]["settings"]
    cosine = {"name": "item_cf", "similarity": "cosine"}
    models = json.dumps({label: {} for label in MODELS} | {"tuned": tuned, "cosine": cosine})
    found = command("evaluate", *config, "--set", f"evaluate.models={models}")["models"]
    scores = [found[label]["metrics"][METRIC] for label in MODELS]
    cells = [f"{score['value']:.4f}" for score in scores]
    cells[0] += f" ±{scores[0]['high'] - scores[0]['value']:.4f}"
    share = f"{scores[0]['value'] / scores[1]['value']:.0%}"
    settings = (
        "{rank}, {alpha:g}, {regularization:g}".format(**found[label]["settings"])
        for label in MODELS[:2]
    )
    return f"| {' | '.join([name, *cells, share, *settings])} |"


def main(names: list[str]) -> None:
    headings = METRIC, *MODELS, "als / tuned", "als: rank, alpha, lambda", "tuned"
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for name in names or NAMES:
        with tempfile.TemporaryDirectory() as work:
            print(row(name, Path(work)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
