"""The command, in a client that refuses what Databricks' serverless compute is documented to."""

import sys

from pyspark.errors import AnalysisException
from pyspark.sql import functions
from pyspark.sql.connect.conf import RuntimeConf
from pyspark.sql.connect.dataframe import DataFrame

from recsys_spark.cli import main

ALLOWED = "ansi.enabled", "files.maxPartitionBytes", "legacy.timeParserPolicy", "session.timeZone"


def refuse(*_, **__):
    raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS]")


def only_for_allowed(method):
    def guarded(conf, key, *arguments, **more):
        is_ours = sys._getframe(1).f_globals["__name__"].startswith("recsys_spark")
        if is_ours and key.removeprefix("spark.sql.") not in ALLOWED:
            refuse()
        return method(conf, key, *arguments, **more)

    return guarded


for name in ("cache", "persist", "unpersist", "checkpoint", "localCheckpoint"):
    setattr(DataFrame, name, refuse)
for name in ("get", "set", "unset"):
    setattr(RuntimeConf, name, only_for_allowed(getattr(RuntimeConf, name)))
functions.input_file_name = refuse
main()
