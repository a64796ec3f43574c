"""Turns a behaviour table into one rating per user and item.

`stage` runs the steps. `source` reads the window's rows (`stray_days` helps find its last day),
`events` parses them, and `row_counts` checks how many were usable. `ratings` aggregates the events
(`stars` analyses a star scale), and `filters` marks the pairs to remove.

`block_lists`, `catalogue` and `groups` read the other input tables.
"""
