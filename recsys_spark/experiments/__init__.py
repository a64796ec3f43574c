"""A/B experiments. docs/experiments.md has the assignment rule and the formulas.

In a run, `assignment` puts users in groups and `serving` makes each group's lists, from a model or
external lists, and with `drafting` to interleave them. Afterwards `click_log` reads the
impressions and clicks, `analysis` sums them by user into `moments`, `statistics` tests the
differences, and `verdict` and `page` present the result.
"""
