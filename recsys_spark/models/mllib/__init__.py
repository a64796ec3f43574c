"""The ALS of pyspark.ml, as a baseline. `spec` has its settings, and `trainer` calls it."""
