"""Offline evaluation and tuning.

`splits` holds events out, and `holdout` stores both parts. `comparison` trains models on one part,
and `metrics` measures them, with `hits` in the tasks. `replay` is the `evaluate` command, and
`nightly` a run's own evaluation, where `warm` handles warm starts. `tuning` is the `tune` command,
whose trials `search` picks. `off_policy` estimates click-through with `estimators`.
"""
