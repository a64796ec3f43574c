"""Uses a stored run without retraining it.

`show`, `explain` and `fold_in` implement the commands of those names. `LiveModel` reads events with
`visits`, and makes lists with `stored_list`.
"""
