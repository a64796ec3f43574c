"""For spark-submit. Takes the arguments of `recsys-spark export`."""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    main(["export", *sys.argv[1:]])
