# Reviews in their order, with each user's last as the test.
# docs/reference/quality.md credits the data.
source:
  path: "${RECSYS_SPARK_DATASETS}/amazon-beauty/train.csv.gz"
  user: user_id
  item: item_id
  time: day
catalogue:
  path: "${RECSYS_SPARK_DATASETS}/amazon-beauty/items.csv.gz"
  item: item_id
  categories: categories
evaluate:
  test: {path: "${RECSYS_SPARK_DATASETS}/amazon-beauty/test.csv.gz"}
output: {path: out/amazon_beauty}
