"""The models. `base` says what each provides, and `registry` finds one by its name."""
