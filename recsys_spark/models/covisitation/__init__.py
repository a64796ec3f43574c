"""`covisitation`: the items that users went on to after the ones that this user has just liked.

`spec` has the settings, `trainer` runs the job, and `windows` is what its tasks do.
"""
