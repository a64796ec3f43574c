"""python -m benchmarks.baskets: `bought_together` on online-retail, judged on later invoices.

Each line of an invoice with several products is a question. It is answered if one of the ten
partners of its product is on the same invoice.
"""

import os
import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from recsys_spark.config.loading import load_config
from recsys_spark.engine.spark.session import spark_session
from recsys_spark.pipeline.runner import run_stages

K, LIFTS = 10, (0, 0.1, 0.25, 1)
CUT_OFFS = [date(2011, 12, 2) - timedelta(weeks=back) for back in range(6)]
CONFIGS = [Path("conf/public/online_retail.yaml"), Path("conf/public/online_retail_weeks.yaml")]

Partners = dict[str, list[str]]


def read_lines() -> pd.DataFrame:
    file = Path(os.environ["RECSYS_SPARK_DATASETS"], "online-retail/online_retail.csv.gz")
    lines = pd.read_csv(file, dtype={"InvoiceNo": str, "StockCode": str}).dropna(
        subset="CustomerID"
    )
    lines = lines[lines["Quantity"] > 0].drop_duplicates(["InvoiceNo", "StockCode"])
    return lines.assign(day=pd.to_datetime(lines["InvoiceDate"]).dt.date)


def by_co_counts(lines: pd.DataFrame) -> Partners:
    columns, items = pd.factorize(lines["StockCode"], sort=True)
    holds = sparse.csr_array((np.ones(len(lines)), (pd.factorize(lines["InvoiceNo"])[0], columns)))
    shared = (holds.T @ holds).toarray() * (1 - np.eye(len(items)))
    best = np.argsort(-shared, kind="stable")[:, :K]
    return {items[a]: list(items[row[shared[a, row] > 0]]) for a, row in enumerate(best)}


def scored(partners: Partners, later: pd.DataFrame) -> dict[str, float]:
    invoices = [own for own in later.groupby("InvoiceNo")["StockCode"].agg(set) if len(own) > 1]
    hits = [not own.isdisjoint(partners.get(item, ())) for own in invoices for item in own]
    coverage = len(set().union(*partners.values())) / len(partners)
    return {"questions": len(hits), "answered": sum(hits), "coverage": coverage}


def main() -> None:
    lines, rows = read_lines(), []
    with tempfile.TemporaryDirectory() as work:
        fixed = f"output.path={work}", "model.name=popular", "source.basket=InvoiceNo"
        fixed += (f"recommend.bought_together={K}",)
        with spark_session(load_config(CONFIGS, fixed).config.session) as spark:
            for day in CUT_OFFS:
                later = lines[(lines["day"] > day) & (lines["day"] <= day + timedelta(weeks=1))]
                rows.append(
                    {"by": "co-counts"} | scored(by_co_counts(lines[lines["day"] <= day]), later)
                )
                stages = ["ingest", "encode", "train", "recommend"]
                for lift in LIFTS:
                    config = load_config(
                        CONFIGS, [*fixed, f"recommend.bought_together_lift={lift}"]
                    )
                    run, stages = run_stages(spark, config, stages, str(day), day), ["recommend"]
                    table = pd.read_parquet(Path(run.folder.shown, "bought_together"))
                    partners = dict(zip(table["item"], table["items"], strict=True))
                    rows.append({"by": f"lift {lift}"} | scored(partners, later))
    sums = (
        pd.DataFrame(rows)
        .groupby("by")
        .agg({"questions": "sum", "answered": "sum", "coverage": "mean"})
    )
    print(sums.assign(hit_rate=sums["answered"] / sums["questions"]).round(3))


if __name__ == "__main__":
    main()
