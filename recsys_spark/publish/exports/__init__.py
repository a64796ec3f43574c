"""Where lists go besides the run's own Parquet. `destinations` says what each provides."""
