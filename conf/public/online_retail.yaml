# Order lines, split by time. docs/reference/quality.md credits the data.
source:
  path: "${RECSYS_SPARK_DATASETS}/online-retail/online_retail.csv.gz"
  user: CustomerID
  item: StockCode
  time: InvoiceDate
ratings: {weights: {Quantity: 1}}
output: {path: out/online_retail}
