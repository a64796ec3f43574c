# An overlay for a replay: each ranker, and each model with the settings that it has as a source.
evaluate:
  models:
    gbdt: {}
    wide_deep: {}
    blend: {}
    als: {}
    mllib_defaults: {}
    als_trending: {}
    als_neighbours: {}
    covisitation: {}
    item_cf: {half_life_days: 30}
    user_cf: {half_life_days: 7}
    lstm: {}
