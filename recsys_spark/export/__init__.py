"""Where lists go besides the run's own Parquet. `stage` says what a destination provides."""
