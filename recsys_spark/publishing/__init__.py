"""What is live, and how that changes.

`gate` judges a run, with `days` for its input. `switch` makes a run live or takes it back,
`retention` removes old ones, and `status` describes them.
"""
