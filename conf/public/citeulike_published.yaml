# An overlay for citeulike.yaml: the settings that Ferrari Dacrema et al. published.
recommend: {fill: false}    # their lists are not filled up with popular items
evaluate:
  k: [50, 300]
  models:
    user_knn: {name: user_cf, similarity: jaccard, neighbours: 327, shrink: 1000}
    item_knn: {name: item_cf, similarity: jaccard, neighbours: 754, shrink: 378}
    ials: {name: als, rank: 49, alpha: 287, iterations: 105,
           regularization: 0.01, regularization_scaling: none}
