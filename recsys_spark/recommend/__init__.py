"""Makes a list for every user from a trained model.

On the driver, `stage` gathers the users and `sharding` broadcasts the eligible items. In each task,
`item_shard` then takes a batch of users through four steps: `candidates`, `ranking`, `rules` and
`decoding`.
"""
