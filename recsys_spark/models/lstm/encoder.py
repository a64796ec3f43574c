"""Turns users' latest items into their embeddings, in NumPy. This runs in tasks."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit

from recsys_spark.dataset.histories import History
from recsys_spark.engine import arrow
from recsys_spark.kernels.arrays import Floats, Longs
from recsys_spark.kernels.lists import Ragged

EPSILON = 1e-5  # of the layer norm

_USERS_AT_A_TIME = 2048


class Weights(NamedTuple):
    items: Floats  # each item's embedding, for both input and output
    from_input: Floats  # (4 x width, width): the input, forget, cell and output gates
    from_state: Floats
    gate_biases: Floats
    scale: Floats  # of the layer norm
    shift: Floats

    def encode(self, sequences: Ragged) -> Floats:
        """Returns the output after each sequence's last item, or zeros for an empty one.

        A step is one matrix product over the sequences that have not ended, so none is padded.
        """
        lengths, width = np.diff(sequences.indptr), self.items.shape[1]
        order = np.argsort(-lengths, kind="stable")
        state, cell, last = np.zeros((3, len(order), width), np.float32)
        for step in range(lengths.max(initial=0)):
            on = slice(np.count_nonzero(lengths > step))
            last[on] = self.items[sequences.items[sequences.indptr[order[on]] + step]]
            gates = last[on] @ self.from_input.T + state[on] @ self.from_state.T + self.gate_biases
            enters, stays, new, leaves = np.split(gates, 4, axis=1)
            cell[on] = expit(stays) * cell[on] + expit(enters) * np.tanh(new)
            state[on] = expit(leaves) * np.tanh(cell[on])
        centred = state + last - (state + last).mean(axis=1, keepdims=True)
        outputs = centred / np.sqrt(centred.var(axis=1, keepdims=True) + EPSILON)
        outputs = (outputs * self.scale + self.shift)[np.argsort(order)]
        return (outputs * (lengths > 0)[:, None]).astype(np.float32, copy=False)


def latest_sequences(users: pa.RecordBatch, neutral: float, longest: int) -> Ragged:
    """Each user's latest liked items, oldest first."""
    liked = History.from_batch(users).liked(neutral)
    latest = liked.where(liked.steps_back() < longest)
    return Ragged(latest.indptr, latest.items)


def sample(
    seed: int, share: float, neutral: float, longest: int, users: pa.RecordBatch
) -> tuple[Longs, Ragged]:
    """Returns the sequences of `share` of the users, each with a hash of the user's id."""
    from recsys_spark.kernels.hashing import xxhash64  # numba is slow to import

    keys = xxhash64(users["user"], seed)
    is_drawn = keys % 2**32 < share * 2**32
    return keys[is_drawn], latest_sequences(users.filter(is_drawn), neutral, longest)


def embeddings(weights: Weights, neutral: float, longest: int, users: pa.RecordBatch) -> pa.Array:
    parts = (users.slice(at, _USERS_AT_A_TIME) for at in range(0, len(users), _USERS_AT_A_TIME))
    vectors = [weights.encode(latest_sequences(part, neutral, longest)) for part in parts]
    return arrow.rows_as_lists(np.concatenate(vectors))
