"""Lists in Redis. docs/reference/redis.md has the keys.

`destination` runs the export, `entries` builds its fields, and `writer` sends them from the
executors. `versions` manages the keys, `server` connects, and `watch` detects lost keys, a full
server and lagging replicas.
"""
