"""For spark-submit. Takes the arguments of `recsys-spark run`."""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
