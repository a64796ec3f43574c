"""`init`. `guess` looks at a table, and `draft` writes the config that it suggests."""
