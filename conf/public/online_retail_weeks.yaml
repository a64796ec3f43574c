# An overlay for online_retail.yaml: known customers' new items in the week after each of 6 nights.
source: {where: Quantity > 0}
ratings: null    # each line counts 1
ranker: {horizon_days: 7}
evaluate: {nights: 6, new_users: skip}
