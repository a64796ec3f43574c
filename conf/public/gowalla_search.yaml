# An overlay for gowalla.yaml: a search at high ranks.
model: {iterations: 15}
tune:
  metric: recall
  space: {rank: [512], alpha: [20, 45, 100], regularization: [0.5, 1.5, 4]}
evaluate: {models: [als]}
