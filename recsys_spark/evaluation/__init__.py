"""How good the lists are. docs/evaluation.md states the splits and the formulas.

`splits` holds events out and `holdout` stores both parts. `accuracy` and `variety` measure lists.
`measuring` gathers a model's metrics. `warm` and `groups` let a run measure what it will serve.
`compare` is the `evaluate` command, and `tuning` the `tune` command.
"""
