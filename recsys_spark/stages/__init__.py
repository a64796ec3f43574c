"""Each stage's work on a run's folder. Runs, evaluations, tuning and fold-in all use it."""
