"""The recommendation models. `base` defines their interface, and `registry` finds one by name.

Factor models: `als` trains on Spark, `in_memory` in one process, and `mllib` with pyspark.ml.
`factors` saves and scores what Spark trains, and `time_aware` adds drift over time. Their settings
come from `als_options`, `defaults`, `auto_tuning` and `kept_settings`. `event_tables` checks the
input of `in_memory`.

Sparse models: `neighbours` trains ItemCF and UserCF, `popular` is the baseline, and `sparse` saves
and scores them.

`blocking` holds the partitioning that `als` and `neighbours` share.
"""
