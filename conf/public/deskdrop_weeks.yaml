# An overlay for deskdrop.yaml: known users' new articles in the week after each of 12 nights.
ranker: {horizon_days: 7}
evaluate: {nights: 12, new_users: skip}
