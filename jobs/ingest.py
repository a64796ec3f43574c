"""For spark-submit. Takes the arguments of `recsys-spark ingest`."""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    main(["ingest", *sys.argv[1:]])
