"""Models that are made from ALS's factors: `als_neighbours` and `als_trending`.

`spec` has their settings, `trainer` makes them, and `nearest` is what its tasks do.
"""
