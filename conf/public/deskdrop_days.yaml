# An overlay for deskdrop.yaml: known users' new articles on the day after each of 56 nights.
ratings: null    # each event counts 1
evaluate: {nights: 56, test_days: 1, new_users: skip}
