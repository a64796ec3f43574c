# A synthetic streaming service, which `python data/make_demo.py` generates. `make demo` runs both.
source:
  path: data/demo/synthetic_plays.csv
  user: profile
  item: video
  time: time
  window_days: 21
ratings:
  watched: play_time
  weights: {liked: 1}
catalogue:
  path: data/demo/synthetic_catalogue.csv
  item: video
  title: title
  categories: genre
  released: premiere
  group: series
  order: [season, episode]
  duration: seconds
recommend:
  k: 20
  seen_days: 3650
  similar_items: 10
  # A market is a region's offer for adults, or for children.
  availability:
    users: {path: data/demo/synthetic_profiles.csv, user: profile, column: market}
    items: {path: data/demo/synthetic_rights.csv, item: video, column: market}
    without_store: everywhere
lists:
  resume: {continue_watching: true}
output: {path: out/demo}
export:
  csv: {}
