"""What was shown to users, and what they clicked.

`log` reads the log, and `positions` estimates how much each place of a list is looked at.
`exposure` sums the log for each user and item, and `shown` is what a task gets of those sums.
`stages.impressions` stores them in a run.
"""
