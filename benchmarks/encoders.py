"""python -m benchmarks.encoders: where the distributed encoder overtakes StringIndexer."""

import time

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.encoding import id_maps
from recsys_spark.spark.session import spark_session


def seconds_to_encode_and_decode(ids: DataFrame, limit: int) -> float:
    id_maps.MAX_IDS_ON_DRIVER = limit
    started = time.monotonic()
    id_map, encode = id_maps.fit_ids(ids, lambda table: table.localCheckpoint())
    id_map.decode(encode(ids).select("index")).write.format("noop").mode("overwrite").save()
    return time.monotonic() - started


def main() -> None:
    unused = {"source": {"path": "none", "user": "u", "item": "i"}, "output": {"path": "none"}}
    with spark_session(Config.model_validate(unused).session) as spark:
        print("| Ids | StringIndexer, s | Distributed, s |\n|---|---|---|")
        for size in (30_000, 30_000, 10_000, 100_000, 300_000):  # the first row is the warm-up
            ids = spark.range(size).select(F.md5(F.col("id").cast("string")).alias("id")).cache()
            ids.count()
            on_driver, distributed = (seconds_to_encode_and_decode(ids, n) for n in (size, 0))
            print(f"| {size:,} | {on_driver:.1f} | {distributed:.1f} |", flush=True)


if __name__ == "__main__":
    main()
