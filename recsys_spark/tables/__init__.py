"""Reads the tables that users supply. The entry point is `opening.open_table`.

For a path, `files` lists the data files (`listing`, `table_formats`) and reads them by format:
`columnar`, `json_files` or `delimited` (with `headers`). `nesting` flattens nested fields and
lists. `notation` then detects how `numbers` and `times` are written, and `columns` parses them.

Delta and Iceberg tables, by path or in a `catalog`, are read by `snapshots` (with `iceberg`).
`pinned_queries` applies that to the tables of a query (`sql_names`), and to those behind its views.

`copies`, `renames` and `long_lines` check for bad input, and `failures` explains read errors.
`id_lists` reads tables of ids.
"""
