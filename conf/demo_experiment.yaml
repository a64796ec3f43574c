# An overlay for demo.yaml: ALS against popularity. docs/reference/experiments.md walks through it.
experiment:
  salt: als-or-popular
  old: {model: {name: popular}}
  swap: 2026-03-21
  log: {path: data/demo/synthetic_clicks.csv}
  user: profile
  group: group
  time: day
  clicks: clicked
ranker: {name: none}
output: {path: out/demo_experiment}
