"""The pipeline stages' work, in `steps`, shared by runs, evaluations, tuning and fold-in."""
