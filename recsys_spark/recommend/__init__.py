"""Makes a top-K list for every user from a trained model.

On the driver, `stage` runs the job: `side_tables` reads the optional inputs, `users` gathers the
users, `new_items` estimates embeddings for unrated items, and `sharding` broadcasts the eligible
items. In each task, `item_shard` then takes a `user_batch` through four steps: `candidates`,
`ranking`, `rules` and `decoding`. `sources` records where each entry came from, and `published`
gives the lists their stored form.

Several lists are made in one pass. `list_tables` reads each one's own tables, with `availability`
and `stock`, and `requests` joins what they need to the users. `given` has the candidates that no
model retrieves, of which `due` scores a user's own `purchases`. `category_cap` is the last rule,
and `rule_counts` says what rules left out.

`similar`, `together` (with `baskets`), `popular_list` and `predictions` make the other outputs.
`beyond_accuracy` measures finished lists, and `removal` deletes items from them.
"""
