# Saved papers, with the CVAE paper's split. docs/reference/quality.md credits the data.
source: {path: "${RECSYS_SPARK_DATASETS}/citeulike-t/train.csv.gz", user: user_id, item: item_id}
evaluate:
  test: {path: "${RECSYS_SPARK_DATASETS}/citeulike-t/test.csv.gz"}
output: {path: out/citeulike}
