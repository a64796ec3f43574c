"""What may be done with the files that Spark has committed.

The committers that we have tested leave only finished files in the folder, and readers take those
under any name. Others may not. Databricks' leaves failed attempts in place, and its readers hide
every file that its marker does not name.
"""

from urllib.parse import unquote

from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.engine.storage.location import Location, as_pattern

_PROTOCOL = "spark.sql.sources.commitProtocolClass"
_TESTED_PROTOCOLS = {
    "org.apache.spark.sql.execution.datasources.SQLHadoopMapReduceCommitProtocol",
    "org.apache.spark.internal.io.cloud.PathOutputCommitProtocol",
}
_FACTORY = "mapreduce.outputcommitter.factory"
_S3A_FACTORY = "org.apache.hadoop.fs.s3a.commit.S3ACommitterFactory"
_TESTED_ON_S3A = {"file", "directory", "magic"}


def has_tested_committer(folder: Location) -> bool:
    """Whether Spark commits to the folder by Hadoop's classic committer, or one of S3A's above."""
    spark, scheme = folder.spark, str(folder).partition(":")[0]
    if is_remote(spark):
        return False
    settings = internals.hadoop_settings(spark)
    is_replaced = settings.get("spark.sql.sources.outputCommitterClass")
    if is_replaced or spark.conf.get(_PROTOCOL) not in _TESTED_PROTOCOLS:
        return False
    factory = settings.get(f"{_FACTORY}.class") or settings.get(f"{_FACTORY}.scheme.{scheme}")
    if factory == _S3A_FACTORY:
        return settings.get("fs.s3a.committer.name", "file") in _TESTED_ON_S3A
    return not factory


def committed_files(folder: Location) -> list[Location]:
    """The files of a finished write that can be moved elsewhere, under their own names.

    After an untested committer, those are _SUCCESS and the files that Spark's own reader lists.
    """
    if has_tested_committer(folder):
        return folder.children()
    listed = folder.spark.read.text(as_pattern(str(folder))).inputFiles()
    names = {"_SUCCESS", *(unquote(uri.rpartition("/")[2]) for uri in listed)}
    return [file for file in folder.children() if file.name in names]
