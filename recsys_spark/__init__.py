"""Nightly top-K recommendations on Spark.

Executors import this package too, so it imports nothing by itself.
"""
