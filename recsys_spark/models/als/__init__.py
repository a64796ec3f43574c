"""Blocked ALS.

`layout` partitions each side (users or items) into blocks, and `blocks` builds the in-blocks and
out-blocks once. `alternation` solves the sides in turn, while `exchange` moves vectors to the
blocks that need them. `trainer` runs that on a dataset, `in_memory` on a SciPy matrix, and `sgd` is
another solver on the same blocks.

`spec`, `settings` and `factor_spec` declare the model, and `hyperparameters` and `auto_tuning`
choose what the config leaves unset. `time_aware` adds drift over time, and `fold_in` solves for new
users.
"""
