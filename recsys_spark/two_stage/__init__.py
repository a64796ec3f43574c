"""The two-stage model: several models propose candidates, and a learned ranker orders them.

`model.TwoStageModel` recommends, saves and loads, and `training.TwoStage` fits it. That trains the
`sources` as of earlier `cut_offs` to get labelled `examples`, makes a `choice` among the rankers of
`fitting`, and may take over from the `previous` night. `stage` does all that on a run's folder.

In tasks, `retrieval` unites the sources' candidates for a batch of users, `features` describes each
one, and `rankers` scores them.
"""
