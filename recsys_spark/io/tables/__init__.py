"""Reads a user's table. `opening.open_table` is the only way in, and the rest serves it."""
