"""The second stage: several models propose candidates, and a learned ranker orders them.

In tasks, `retrieval` unites the sources' candidates for a batch of users, and `features` describes
each one. `rankers` scores them for serving, and `examples` labels them for training.

On the driver, `default_sources` picks the models to try, `item_features` describes the items, and
`broadcasting` sends all of that to the tasks. `fitting` fits a blend and trees to the examples, and
`choice` decides which of them to serve. `online` has the rankers that are updated each night, and
`weights` fits the behaviours' weights. `stages.ranker` runs these steps on a run's folder.
"""
