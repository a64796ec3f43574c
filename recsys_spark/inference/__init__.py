"""Uses a stored run without retraining it.

`show`, `explain` and `fold_in` (with `fold_in_tasks` on the executors) implement the commands of
those names, and `live_model` recommends without Spark. `solving` computes user vectors from fixed
item vectors, which `stored` loads from a run.
"""
