"""Reads the source and the users' other inputs through Spark, and stores a run's ratings.

`event_log` reads the source once. For that, `source` opens the window's rows, `events` parses them,
`packing` packs them in the tasks, and `row_counts` checks how many were usable.

`stage` rates the events with the `dataset` package. `ratings`, `stars` and `weights` settle how
they are rated, and `storing` puts the results into a run's folder. `cut_offs` plans where the
ranker and the weights learn from.

`block_lists`, `catalogue` with `categories` and `item_groups`, `groups` and `impressions` read the
other inputs.
"""
