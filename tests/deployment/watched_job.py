"""The command, with a thread that keeps reading the exported table into the file `table.log`.

The reader has to live in the job's process, since an embedded metastore admits only one.
"""

import sys
import time
from pathlib import Path
from threading import Thread

from pyspark.sql import SparkSession

from recsys_spark import cli
from recsys_spark.config.loading import load_config
from recsys_spark.engine.spark.session import spark_session


def read_table(spark: SparkSession) -> None:
    if spark.catalog.tableExists("lists"):
        spark.catalog.refreshTable("lists")
        rows = spark.table("lists").groupBy("run_id").count().collect()
        with Path("table.log").open("a") as log:
            print(*(f"{run_id}={size}" for run_id, size in rows), file=log)


def keep_reading(spark: SparkSession, stop: list[bool]) -> None:
    while not stop:
        read_table(spark)
        time.sleep(0.5)


if __name__ == "__main__":
    with spark_session(load_config([sys.argv[2]]).config.session) as spark:
        read_table(spark)
        stop: list[bool] = []
        reader = Thread(target=keep_reading, args=(spark.newSession(), stop))
        reader.start()
        try:
            cli.main(sys.argv[1:])
        finally:
            stop.append(True)
            reader.join()
            read_table(spark)
