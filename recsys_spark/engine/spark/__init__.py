"""The `engine` on Spark, its session and memory budgets, and settings for one machine."""
