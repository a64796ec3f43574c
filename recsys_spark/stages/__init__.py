"""The stages' work on a run's folder, which runs, evaluations, tuning and fold-in all share.

`models` trains and loads models, and `steps` has the other stages. `ranker` trains and serves the
second stage, from the `ranker_examples` that it makes at earlier `cut_offs`.
"""
