# A synthetic video log, which `python data/make_demo.py` generates. `make demo` runs both.
source:
  path: data/demo/synthetic_video_log.csv
  user: imei
  item: content_id
  time: event_time
  window_days: 14
ratings:
  weights: {play_time: 0.01, finish_play_cnt: 1, praise_cnt: 2, share_cnt: 3}
  half_life_days: 7
filters:
  min_items_per_user: 3
  max_events_per_user_per_day: 200
  blocked_items: {path: data/demo/synthetic_spam.csv, column: content_id}
catalogue: {path: data/demo/synthetic_catalogue.csv, item: content_id, title: title}
ranker: {horizon_days: 4}
recommend: {k: 20}
output: {path: out/demo}
export:
  csv: {}
