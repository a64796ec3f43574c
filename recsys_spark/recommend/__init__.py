"""Makes a top-K list for every user from a trained model, on either engine.

`stage.ListJob` runs the job. `users` and `requests` gather the users and what their lists need, and
`sharding` shares the eligible items. In each task, `item_shard` takes a `user_batch` through
`ranking`, the steps of the `rules`, and `decoding`.

`loading` and `list_tables` read the users' `side_tables` through Spark. `storing` saves the lists
in their `published` form, and `item_lists` those of similar items and of items bought together.
`due` scores a user's own `purchases`, and `predictions` gives predicted ratings.
`new_items`, `new_item_tables` and `similar_content` are for the items that have no rating.
`groups` chooses the episode or the variant that stands for a group.
"""
