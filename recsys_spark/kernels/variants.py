"""Chooses the variant of each listed product that suits its user best."""

from recsys_spark.kernels.arrays import Doubles, Ints, Longs
from recsys_spark.kernels.compiling import Out, helper, kernel
from recsys_spark.kernels.filtering import Filter, passes

Rows = tuple[Longs, Ints]  # an indptr and its entries


@kernel
def choose_variants(
    listed: Rows,
    own: Rows,
    starts: Longs,
    traits: Rows,
    priors: Doubles,
    only: Filter,
    counts: Out[Ints],
    chosen: Out[Ints],
) -> None:
    """Sets `chosen` to the best member that passes, for each entry of `listed` that is not -1.

    `listed` has each user's groups, and `own` their members. A member's score is its prior plus the
    number of times that the user's own members have its traits. `counts` is scratch space with a
    zero for each trait, and is zeroed again afterwards.
    """
    (indptr, groups), (trait_starts, numbers) = listed, traits
    for user in range(len(indptr) - 1):
        _count_traits(own, user, traits, 1, counts)
        for at in range(indptr[user], indptr[user + 1]):
            if groups[at] < 0:
                continue
            best = -1.0
            for member in range(starts[groups[at]], starts[groups[at] + 1]):
                score = priors[member]
                for trait in range(trait_starts[member], trait_starts[member + 1]):
                    score += counts[numbers[trait]]
                if score > best and passes(only, user, member):
                    best, chosen[at] = score, member
        _count_traits(own, user, traits, -1, counts)


@helper
def _count_traits(own: Rows, user: int, traits: Rows, step: int, counts: Out[Ints]) -> None:
    (indptr, members), (trait_starts, numbers) = own, traits
    for at in range(indptr[user], indptr[user + 1]):
        for trait in range(trait_starts[members[at]], trait_starts[members[at] + 1]):
            counts[numbers[trait]] += step
