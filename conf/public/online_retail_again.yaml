# An overlay for online_retail.yaml and online_retail_weeks.yaml: "buy it again" as the only list.
model: {name: popular}
recommend: {only_seen: true, k: 20}
