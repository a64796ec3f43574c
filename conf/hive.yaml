# A date-partitioned Hive table in, a catalog table out. Change the names to yours, then:
#   spark-submit --master yarn jobs/pipeline.py conf/hive.yaml --date 2026-03-15
source:
  table: warehouse.video_behaviour
  user: imei
  item: content_id
  time: event_time
  partition: {column: dt, format: yyyyMMdd}
  window_days: 14
ratings:
  weights: {play_time: 0.01, finish_play_cnt: 1, praise_cnt: 2, share_cnt: 3}
  half_life_days: 7
filters:
  min_items_per_user: 3
  min_users_per_item: 5
  max_events_per_user_per_day: 2000
recommend: {k: 100, seen_days: 60}
output: {path: /user/recsys/video}    # on the cluster's default file system
export:
  table: {name: warehouse.video_recommendations}
