"""The exports: files, a table and Redis. `destinations` has their interface and their list."""
