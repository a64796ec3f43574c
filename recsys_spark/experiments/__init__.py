"""A/B experiments. docs/reference/experiments.md has the assignment rule and the formulas.

In a run, `assignment` puts users in groups and `serving` makes each group's lists, which `drafting`
can interleave. Afterwards `analysis` sums the logged impressions and clicks by user into `moments`,
`statistics` tests the differences, and `verdict` and `page` present the result.
"""
