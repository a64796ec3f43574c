"""DuckDB makes the same ratings as our ingest stage, without its checks and its table of events."""

import json
import sys
import time

import duckdb

if __name__ == "__main__":
    log, output = sys.argv[1:]
    started = time.monotonic()
    ratings = duckdb.read_parquet(f"{log}/*.parquet").aggregate(
        '"user", item, log2(1 + sum(plays))::float AS rating', '"user", item'
    )
    ratings.write_parquet(f"{output}/ratings.parquet")
    print(json.dumps({"seconds": {"ingest": time.monotonic() - started}}))
