# Plays and wishes of text games, replayed by quarters. docs/reference/quality.md credits the data.
source:
  path: "${RECSYS_SPARK_DATASETS}/ifdb/events.csv.gz"
  user: user_id
  item: item_id
  time: time
evaluate: {nights: 4, test_days: 91, new_users: skip}
output: {path: out/ifdb}
