"""For spark-submit. Takes the arguments of `recsys-spark train`."""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
