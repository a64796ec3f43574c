"""The exports: files, tables and Redis. `base` has their interface, and `destinations` a list."""
