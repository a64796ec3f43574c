"""The recommendation models. They know a `Dataset` and its engine, and nothing of runs or Spark.

`registry` lists them. Each is a `spec.ModelSpec`, which has its settings and trains a `base.Model`:
either one with dense `factors`, or a `sparse` one. `embedders` compute users' embeddings from their
histories, `links` finds each item's best partners, `activity` counts recent events, and `ranges`
cuts indices into blocks.
"""
