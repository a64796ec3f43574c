"""Numerical kernels in NumPy and numba. They take and return arrays, and do not import Spark.

ALS: `objective` defines the loss, and `half_step` solves one side against the other side's
`fixed_factors`, after a `rotation`. It calls one of three solvers, `conjugate_gradient`, `cholesky`
or `nonnegative`, which share the helpers in `rows`. `biases` adds bias terms, and
`long_rows` solves rows that are too long for one task.

Top-K: `top_k` ranks dense embeddings, and `sparse_top_k` ranks the rows that `sparse_rows`
prepares. Both fill a `heap` for each row, which becomes the CSR lists of `lists`. An
`item_filter` limits each user's items there, by the tests in `filtering`. `due` scores a
user's own items.

The ranker: `merging` unites several sources' lists and picks the best of the result, and `trees`
scores the boosted trees that `forest` defines.

`bounds` limits the influence of outliers, and `ratios` computes confidence intervals. `arrays`,
`compiling` and `simd` support the rest.
"""
