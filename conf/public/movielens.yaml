# Stars, split at random, so the times are not used. docs/reference/quality.md credits the data.
source: {path: "${RECSYS_SPARK_DATASETS}/movielens-small/train.csv", user: userId, item: movieId}
ratings: {column: rating}
catalogue:
  {path: "${RECSYS_SPARK_DATASETS}/movielens-small/movies.csv", item: movieId, categories: genres}
evaluate:
  test: {path: "${RECSYS_SPARK_DATASETS}/movielens-small/test.csv"}
output: {path: out/movielens}
