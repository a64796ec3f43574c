"""Decides whether a run goes live, and makes it so.

`review` measures a run, and `gate` checks its figures and its `days` against earlier nights.
`ownership` keeps jobs out of each other's outputs and exports. `switch` makes a run live or takes
it back, after `withdrawal` has left out whatever is blocked. `retention` removes old runs, and
`status` describes them.
"""
