"""A/B experiments. docs/experiments.md has the rule and the formulas.

At night, `serving` gives each group of `assignment` its strategy, with `drafting` to interleave.
Afterwards `click_log` reads what happened, `analysis` sums it by user, `statistics` compares the
sums, and `verdict` and `page` say what they show.
"""
