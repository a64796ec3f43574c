# 17 star ratings, small enough to follow by hand.
# docs/reference/algorithm.md uses them as its example.
source: {path: data/toy.csv, user: user, item: item}
ratings: {column: rating}
model:
  feedback: explicit
  biases: false
  rank: 3
  regularization: 0.01
  iterations: 10
  solver: cholesky
recommend:
  k: 3
  min_item_ratings: 1     # the default would leave no item of so small a table
output: {path: out/toy}
