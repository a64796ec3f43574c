"""What is live, and how that changes.

`review` measures a run's `figures`, and `gate` judges those by its `days` and the earlier `nights`.
`ownership` keeps jobs out of each other's outputs and exports. `switch` makes a run live or takes
it back, after `withdrawal` has left out whatever is blocked. `retention` removes old runs, and
`status` describes them.
"""
