"""Groups rows with text ids by user, and encodes ratings as histories of dense indices.

`grouping` reads a table once and shuffles it once, into the `user_rows` of each range of users.
Ingest uses that for events. `stage` turns grouped ratings into the tables that models read:
`outliers` sets the bounds on influence, `item_stats` sums each item's ratings, `block_encoder` runs
in the tasks, and `histories` defines the packed row of each user. `regrouping` groups stored
ratings again. `id_maps` and `shape` describe the result.
"""
