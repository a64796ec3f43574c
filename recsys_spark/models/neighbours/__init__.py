"""The neighbourhood models, ItemCF and UserCF.

`spec` has their settings, `blocks` partitions and samples the ratings, and `trainer` finds each
row's nearest neighbours. The result is a `models.sparse.SparseModel`.
"""
