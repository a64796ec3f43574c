# Views, carts and purchases without times, with one more purchase of each user as the test.
# docs/reference/quality.md credits the data.
source: {path: "${RECSYS_SPARK_DATASETS}/taobao/train.csv.gz", user: user_id, item: item_id}
ratings:
  events: {column: action, weights: {view: 1, cart: 3, buy: 5}}
  target: [buy]
recommend: {exclude_seen: [buy]}
evaluate:
  test: {path: "${RECSYS_SPARK_DATASETS}/taobao/test.csv.gz"}
output: {path: out/taobao}
