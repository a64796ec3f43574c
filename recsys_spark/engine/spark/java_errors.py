"""The error of a call to Spark's JVM. pyspark-client has no JVM, and comes without py4j."""

try:
    from py4j.protocol import Py4JJavaError
except ImportError:

    class Py4JJavaError(Exception):  # type: ignore[no-redef]
        """It is never raised."""


__all__ = ["Py4JJavaError"]
