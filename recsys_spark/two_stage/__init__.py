"""The two-stage model: several models propose candidates, and a learned ranker orders them.

`model.TwoStageModel` recommends, saves and loads, and `training.TwoStage` fits it. A ranker learns
from its `recent_examples`. The `previous` night hands those on, and gives one more day of them by
`labelling`. Without such a night, the `sources` are trained as of earlier `cut_offs`. Then each
`list_ranker` makes a `choice` among the rankers of `fitting`. `stage` does that on a run's folder.

In tasks, `retrieval` unites the sources' candidates for a batch of users, `features` describes each
one, and `rankers` scores them.
"""
