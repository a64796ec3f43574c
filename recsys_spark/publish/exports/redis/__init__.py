"""Lists in Redis. docs/redis.md has the keys.

`destination` runs an export. `versions` keeps the keys in order, `writer` fills them from the
executors, and `server` connects and watches for trouble.
"""
