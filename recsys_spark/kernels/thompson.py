"""Thompson sampling with known propensities. Plain NumPy.

Thompson sampling picks each arm with the probability that it is the best. Here those probabilities
are worked out first, and arms are then drawn by them, so each draw's probability is known exactly.
"""

import numpy as np

from recsys_spark.kernels.arrays import Doubles, Longs


def win_shares(shapes: Doubles, rates: Doubles, normals: Doubles) -> Doubles:
    """Returns how often each arm is the best, among arms whose rewards have gamma posteriors.

    `shapes` and `rates` are bandits x arms. `normals` is draws x arms, of standard normal numbers,
    which the Wilson-Hilferty formula turns into cube roots of gamma ones.
    """
    roots, variances = np.cbrt(shapes / rates), 1 / (9 * shapes)
    means, spreads = roots * (1 - variances), roots * np.sqrt(variances)
    winners = (means[:, None] + spreads[:, None] * normals).argmax(axis=2)
    cells = winners + shapes.shape[1] * np.arange(len(shapes))[:, None]
    wins = np.bincount(cells.reshape(-1), minlength=shapes.size)
    return wins.reshape(shapes.shape) / len(normals)


def draw(weights: Doubles, uniforms: Doubles) -> tuple[Longs, Doubles]:
    """Draws an arm by a row's `weights` for each of its `uniforms`, without replacement.

    Returns the arms, and each one's probability given the row's earlier draws. The probability is
    0 where no arm was left. `weights` is overwritten.
    """
    rows = np.arange(len(weights))
    arms, probabilities = np.zeros(uniforms.shape, np.int64), np.zeros(uniforms.shape)
    for slot in range(uniforms.shape[1]):
        ends = np.cumsum(weights, axis=1)
        totals = ends[:, -1]
        arms[:, slot] = chosen = (ends > (uniforms[:, slot] * totals)[:, None]).argmax(axis=1)
        probabilities[:, slot] = weights[rows, chosen] / np.where(totals > 0, totals, 1)
        weights[rows, chosen] = 0
    return arms, probabilities
