# Five kinds of event on articles, split by time. docs/reference/quality.md credits the data.
source:
  path: "${RECSYS_SPARK_DATASETS}/deskdrop/interactions.csv"
  user: personId
  item: contentId
  time: timestamp
ratings:
  events:
    column: eventType
    weights: {VIEW: 1, LIKE: 2, BOOKMARK: 2.5, FOLLOW: 3, COMMENT CREATED: 4}
output: {path: out/deskdrop}
