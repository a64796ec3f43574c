# An overlay for deskdrop.yaml: known users' new articles in the week after each of 12 nights.
evaluate: {nights: 12, new_users: skip}
