"""Blocked ALS.

`layout` cuts each side into blocks, `blocks` builds the in-blocks and out-blocks once,
`exchange` moves vectors to the blocks that need them, and `trainer` alternates.
docs/algorithm.md works through an example.
"""
