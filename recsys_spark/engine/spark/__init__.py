"""The Spark session, Arrow batches, memory budgets, and settings for a run on one machine."""
