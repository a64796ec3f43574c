"""The engine's tasks on Spark Connect, which has no RDDs, broadcasts or accumulators.

Each step is a `mapInArrow` job (`jobs`). What passes between steps is in `files` of a `scratch`
folder, which the client and the executors both reach: shuffles, caches, shared values and results.
So nothing needs Spark's cache, a lost executor loses nothing, and no message is large.
`partitions` plans the steps, and `backend` is what `SparkEngine` calls. `session` prepares the
session.
"""
