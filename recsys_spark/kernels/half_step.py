"""Half an ALS iteration: solves one side's vectors while the other side's are held fixed."""

from itertools import pairwise

import numpy as np

from recsys_spark.kernels import cholesky, conjugate_gradient, nonnegative
from recsys_spark.kernels.arrays import Floats, aligned_zeros, in_chunks
from recsys_spark.kernels.biases import Timeline
from recsys_spark.kernels.fixed_factors import FixedFactors
from recsys_spark.kernels.objective import Csr, Loss, Objective, Solver, gramian
from recsys_spark.kernels.rotation import Rotation
from recsys_spark.kernels.rows import EXPLICIT, IMPLICIT, WEIGHTED, scratch

_SOLVERS = {"cg": conjugate_gradient.solve, "cholesky": cholesky.solve}
_CHUNK = 1024  # rows; few enough that their vectors stay in cache from rotating to solving
_TIMED_RATINGS = 50_000  # per time-aware chunk, in which each rating has its own source vector


def half_step(
    rows: Csr,
    sources: FixedFactors,
    previous: Floats | None,
    objective: Objective,
    solver: Solver,
    threads: int = 1,
    days: Floats | None = None,
) -> tuple[Floats, Loss]:
    """Returns the rows' new vectors and their loss.

    An iterative solver starts from `previous`, or from zero if that is None. A time-aware
    objective needs each rating's day in `days`.
    """
    if objective.biases and objective.biases.timeline:
        assert days is not None
        return _solve_with_time(rows, days, sources, objective, threads)
    return _solve(rows, sources, previous, objective, solver, threads)


def _solve(
    rows: Csr,
    sources: FixedFactors,
    previous: Floats | None,
    objective: Objective,
    solver: Solver,
    threads: int,
) -> tuple[Floats, Loss]:
    solve = nonnegative.solve if objective.nonnegative else _SOLVERS[solver]
    basis, fixed = sources.basis, (sources.rotated, sources.base, sources.guide)
    ridges, solved = objective.ridges(rows), np.empty((rows.size, len(basis)), np.float32)
    into_basis, out_of_basis = Rotation(basis), Rotation(basis.T)

    def solve_chunk(start: int, stop: int) -> Loss:
        x, vectors = aligned_zeros(stop - start, basis.shape[1]), solved[start:stop]
        if previous is not None and objective.starts_from_previous(solver):
            into_basis.apply(previous[start:stop], x)
        part, own_ridges = rows.part(start, stop), ridges[start:stop]
        weights, kind, loss = part.ratings, IMPLICIT if objective.implicit else EXPLICIT, 0.0
        if objective.biases:
            part, weights, loss = _with_biases(part, own_ridges, sources, objective)
            kind = WEIGHTED
        chunk = part.indptr, part.indices, part.ratings, weights, own_ridges
        space = scratch(int(np.diff(part.indptr).max()), x.shape[1])
        loss += solve(chunk, kind, float(objective.alpha), fixed, x.reshape(-1), space)
        out_of_basis.apply(x, vectors)
        if objective.biases:
            vectors[:, objective.biases.fixed] = 1
        penalty = objective.penalty(vectors, own_ridges)
        return Loss(loss - penalty, penalty)

    return solved, Loss.total(in_chunks(solve_chunk, rows.size, _CHUNK, threads))


def _solve_with_time(
    rows: Csr, all_days: Floats, sources: FixedFactors, objective: Objective, threads: int
) -> tuple[Floats, Loss]:
    """Gives each rating a source vector as of its day, then solves as for static biases."""
    biases, solved, losses = objective.biases, [], []
    assert biases
    cuts = np.flatnonzero(np.diff(rows.indptr[:-1] // _TIMED_RATINGS, prepend=-1))
    for start, stop in pairwise([*cuts, rows.size]):
        part = rows.part(start, stop)
        rated, days = sources.whole[part.indices], all_days[rows.indptr[start] : rows.indptr[stop]]
        if biases.solving_users:
            own, owners = _timelines(part, days), part.owners()
            rated = biases.items_in_user_layout(
                rated, days, Timeline(own.centre[owners], own.spread[owners])
            )
        else:
            rated = biases.users_on(rated, days)
        renumbered = part._replace(indices=np.arange(len(rated), dtype=np.int32))
        timed = FixedFactors([rated], gramian(rated), max(1, len(rated)), objective, threads)
        vectors, loss = _solve(renumbered, timed, None, objective, "cholesky", threads)
        if biases.solving_users:
            vectors[:, -2], vectors[:, -1] = own
        solved.append(vectors)
        losses.append(loss)
    return np.concatenate(solved), Loss.total(losses)


def _timelines(rows: Csr, days: Floats) -> Timeline:
    """Returns the mean and the standard deviation of each row's rating days."""
    owners = rows.owners()
    counts = np.maximum(np.diff(rows.indptr), 1)
    centres = np.bincount(owners, days, rows.size) / counts
    spreads = np.sqrt(np.bincount(owners, (days - centres[owners]) ** 2, rows.size) / counts)
    return Timeline(centres.astype(np.float32), spreads.astype(np.float32))


def _with_biases(
    rows: Csr, ridges: Floats, sources: FixedFactors, objective: Objective
) -> tuple[Csr, Floats, float]:
    """Rewrites rows with biases as plain weighted least squares, which any solver accepts.

    The fixed side's bias is subtracted from each target. The other terms become pseudo-ratings.
    Each bias dimension gets one on its unit vector, whose weight replaces lambda with the biases'
    own regularisation. Implicit feedback gets another, on the sum of every source vector times its
    bias.

    Returns the rows with targets as their ratings, the weights, and the loss at zero.
    """
    biases = objective.biases
    assert biases
    weights, targets, loss = objective.weights_and_targets(rows.ratings)
    offsets = sources.offsets[rows.indices]
    loss += float((offsets * (weights * offsets - 2 * targets)).sum(dtype=np.float64))
    unrated = sources.gramian[biases.fixed, biases.fixed] * objective.implicit
    loss += rows.size * (unrated + biases.ridge * float(biases.priors @ biases.priors))

    more = 1 + len(biases.own)
    places = np.repeat(rows.indptr[1:], more)
    more_columns = np.tile(sources.count + np.arange(more), rows.size)
    more_targets = np.tile([-1.0 * objective.implicit, *biases.ridge * biases.priors], rows.size)
    more_weights = np.outer(biases.ridge - ridges, np.arange(more) > 0).reshape(-1)
    longer = Csr(
        rows.indptr + more * np.arange(rows.size + 1),
        np.insert(rows.indices, places, more_columns),
        np.insert(targets - weights * offsets, places, more_targets),
    )
    return longer, np.insert(weights, places, more_weights), loss
