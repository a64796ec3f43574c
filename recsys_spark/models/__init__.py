"""The recommendation models.

`registry` lists them. Each declares its settings and capabilities in a subclass of
`spec.ModelSpec`, and trains into a `base.Model`.

Factor models: `als` trains on Spark, `in_memory` in one process, and `mllib` with pyspark.ml.
`factor_spec` has their shared settings, and `factors` saves and scores them. `hyperparameters`
chooses the unset ones, from `defaults`, `auto_tuning` and `kept_settings`. `als_options` has the
rest of the objective, and `event_tables` checks the input of `in_memory`.

Sparse models: `neighbours` trains ItemCF and UserCF, `popular` is the baseline, and `sparse` saves
and scores them.

`ranges` cuts indices into the blocks of `als` and `neighbours`.
"""
