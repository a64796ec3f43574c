"""For spark-submit. Takes the arguments of `recsys-spark encode`."""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    main(["encode", *sys.argv[1:]])
