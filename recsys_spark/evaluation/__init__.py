"""Offline evaluation and tuning. docs/evaluation.md states the splits and the formulas.

`splits` holds events out, and `holdout` stores both parts. `contenders` trains models on one part,
and `measuring` gathers their metrics from `accuracy` (whose executor side is `hits`) and
`recommend.beyond_accuracy`. `compare` is the `evaluate` command. `nightly` is a run's own
evaluation, where `warm` handles warm starts and `groups` experiments. `tuning` is the `tune`
command: `search` picks its trials, and `overlay` formats the best as a config file.
"""
