"""Encodes ratings with text ids as per-user histories of dense indices.

`stage` runs the steps. `chunks` dictionary-encodes the ratings and aggregates them by user and by
item. `outliers` sets the bounds on influence, `id_maps` assigns the indices, and `histories`
defines the packed row of each user. `shape` holds the size of the resulting matrix.
"""
