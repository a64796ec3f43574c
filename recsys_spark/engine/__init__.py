"""Where the work runs. Nothing outside this package knows how an engine does it.

`base` has the interface that models, rankers, rules and metrics are written against. `spark`
implements it on a Spark session, and `in_process` in the calling process, for small data. `arrow`
converts between Arrow columns and NumPy arrays, and `storage` has the file systems.
"""
