"""ItemCF and UserCF.

`blocks` cuts the ratings into sampled rows, `trainer` finds each row's neighbours, and the result
is a `models.sparse.SparseModel`.
"""
