"""What was shown to users, and what they clicked.

`log` reads the log, `exposure` sums it for each user and item, and `storing` keeps both in a run.
"""
