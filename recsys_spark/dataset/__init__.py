"""From events to the dataset that models are fitted to, on either engine.

    events -> grouping -> pairs -> filters -> encoding -> Dataset

`grouping` shuffles rows into blocks of `user_rows`. `pairs` sums each user's events on an item into
a rating, and `filters` drops some. `encoding` numbers the ids, limits `outliers`, sums `item_stats`
and packs `histories`. `events` repeats those steps as of any of the `splits`.

`content` holds what the catalogue says about each item, and `words` finds the terms of its text.
`groups` makes one item of a series or of a product's variants, and `watching` rates play time.
"""
