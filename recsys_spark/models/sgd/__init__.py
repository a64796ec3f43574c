"""`model.solver: sgd`: stratified SGD over the user blocks of ALS.

The items are cut into as many strata as there are user blocks. In each round, every block holds a
different stratum, and updates its own users and those items. The strata then move on by one block,
so no two tasks ever update one vector, and an epoch is as many rounds as there are blocks.
`rounds` is what a task does, and `trainer` runs them.
"""
