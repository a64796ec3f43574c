"""The YAML config: `schema` says what it may hold, and `loading` reads and checks it."""
