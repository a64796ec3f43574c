"""For spark-submit. Takes the arguments of `recsys-spark check`."""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    main(["check", *sys.argv[1:]])
