"""The drop-in `pyspark.ml` estimator, whose public names are in `recsys_spark.ml`.

`als` and `model` are its two classes, which `saving` reads and writes. `training` takes a DataFrame
to the job's own ALS, with the ids that `ids` allows. `factors` holds one side of the result, and
`ranking` makes lists from two. Executors import only `tasks`.
"""
