# MovieLens, by GroupLens: https://grouplens.org/datasets/movielens/
# Unzip ml-latest-small.zip into data/downloads/. Any release with a ratings.csv works.
source:
  path: data/downloads/ml-latest-small/ratings.csv
  user: userId
  item: movieId
  time: timestamp
ratings: {column: rating}     # 3 stars and up train as likings, and 2 and down as dislikes
catalogue: {path: data/downloads/ml-latest-small/movies.csv, item: movieId, title: title}
output: {path: out/movielens}
