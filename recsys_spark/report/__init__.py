"""Builds a run's report.html.

`facts` gathers figures from the run's tables, with `tallies` on the executors. `summary` puts the
manifest into words, and `charts` lays out bars and curves. `page` writes the file, through the
templates that `rendering` fills in.

`answers` opens the report. `users` and `reasons` describe single users, there and for `show`.
"""
