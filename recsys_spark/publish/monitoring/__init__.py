"""Reports each run for monitoring: `prometheus` writes a file, and `tracking` logs to MLflow.

`measures` picks what both report from the run's manifest.
"""
