"""The recommendation models.

`registry` lists them. Each declares its settings and capabilities in a subclass of
`spec.ModelSpec` (`spec_bases` has some that models share), and trains into a `base.Model`.

Factor models: `als` trains on Spark, `in_memory` in one process, and `mllib` with pyspark.ml.
`factor_spec` has their shared settings, and `factors` saves and scores them. `hyperparameters`
chooses the unset ones, from `defaults`, `auto_tuning` and `kept_settings`. `als_options` has the
rest of the objective, and `event_tables` checks the input of `in_memory`.

Sparse models: `neighbours` trains ItemCF and UserCF, `covisitation` follows sequences, `repeat` is
the user's own history, and `popular` is the plain baseline. `sparse` saves and scores them, and
`transposing` lays out their links between items.

`trending` and `als_variants` favour recent events, which `activity` counts. `embedders` and
`user_tables` serve the models whose users' embeddings follow from their histories.

`ranges` cuts indices into blocks.
"""
