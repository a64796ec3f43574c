"""Blocked ALS on Spark.

`layout` partitions each side (users or items) into blocks, and `blocks` builds the in-blocks and
out-blocks once. `exchange` moves vectors to the blocks that need them, `step` solves one side, and
`trainer` alternates between the sides. `records` defines what blocks hold and send.
`spec` has the settings, and `time_aware` adds drift over time.
docs/algorithm.md works through an example.
"""
