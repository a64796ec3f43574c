"""For spark-submit. Takes the arguments of `recsys-spark recommend`."""

import sys

from recsys_spark.cli import main

if __name__ == "__main__":
    main(["recommend", *sys.argv[1:]])
