# Check-ins, with the LightGCN paper's split. docs/reference/quality.md credits the data.
source: {path: "${RECSYS_SPARK_DATASETS}/gowalla/train.csv.gz", user: user_id, item: item_id}
evaluate:
  test: {path: "${RECSYS_SPARK_DATASETS}/gowalla/test.csv.gz"}
output: {path: out/gowalla}
