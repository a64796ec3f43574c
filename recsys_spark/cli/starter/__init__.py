"""Guesses a starter config from a behaviour log, for the `init` command.

`sampling` draws rows with Spark, and the rest works on them in pandas. `words` interprets column
names, and `profiles` summarises their values. `guess` applies the rules in `ids`, `days`,
`signals` and `ratings`, which fill in a `draft` or add questions to it. `habits` proposes
further lists.
"""
