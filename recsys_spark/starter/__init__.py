"""`init`.

`sampling` takes rows from the table with Spark, and the rest works on those in pandas. `words` says
what a name suggests, and `profiles` what the values do. `guess` applies the rules in `header`,
`ids`, `days`, `signals` and `ratings`. They fill in a `draft`, or add `questions` to it.
"""
