# Online Retail, by Chen, Sain and Guo (2012), from the UCI Machine Learning Repository.
# docs/guide/1-first-run.md walks through this job.
# Save the workbook as CSV in UTF-8. If its dates then read 12/1/2010 8:26, add
#   --set "source.time_format=M/d/yyyy H:mm"
source:
  path: data/downloads/online_retail.csv
  user: CustomerID            # lines without one are skipped, and counted
  item: StockCode
  time: InvoiceDate
ratings:
  weights: {Quantity: 1}      # a return has a negative quantity, and cancels its purchase
catalogue: {path: data/downloads/online_retail.csv, item: StockCode, title: Description}
output: {path: out/online_retail}
