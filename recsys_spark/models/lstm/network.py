"""The network in PyTorch, and its sampled softmax loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_spark.models.lstm.encoder import EPSILON, Weights

_FIRST_SIZE = 0.05  # of each value of an item's embedding


class Network(nn.Module):
    """output = layer norm(LSTM(x) + x), and an item's score is its embedding times the output."""

    def __init__(self, items: int, width: int, dropout: float) -> None:
        super().__init__()
        self.items = nn.Embedding(items, width, sparse=True)  # a step touches only its own rows
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.norm = nn.LayerNorm(width, EPSILON)
        self.dropout = nn.Dropout(dropout)
        nn.init.normal_(self.items.weight, std=_FIRST_SIZE)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """Returns the output at each place that `mask` marks in (sequences, steps, width).

        Padding comes after a sequence's items, so it reaches no state that is read.
        """
        inputs = self.dropout(inputs)
        states, _ = self.lstm(inputs)
        return self.norm(self.dropout(states[mask]) + inputs[mask])

    def loss(self, padded: Tensor, mask: Tensor, negatives: Tensor, log_odds: Tensor) -> Tensor:
        """The cross-entropy of each next item against the `negatives`, which the batch shares.

        `log_odds` has each item's log-probability of being drawn, which corrects its score.
        """
        rows, places = torch.cat([padded.reshape(-1), negatives]).unique(return_inverse=True)
        vectors = self.items(rows).index_select(0, places)
        sequences = vectors[: padded.numel()].reshape(*padded.shape, -1)
        has_next = mask[:, 1:]
        outputs, targets = self(sequences[:, :-1], has_next), padded[:, 1:][has_next]
        own = (outputs * sequences[:, 1:][has_next]).sum(1) - log_odds[targets]
        others = torch.addmm(-log_odds[negatives], outputs, vectors[padded.numel() :].T)
        others = others.masked_fill(targets[:, None] == negatives, -1e9)
        return functional.softplus(others.logsumexp(1) - own).mean()

    def weights(self) -> Weights:
        own = dict(self.lstm.named_parameters())
        gates = own["weight_ih_l0"], own["weight_hh_l0"], own["bias_ih_l0"] + own["bias_hh_l0"]
        tensors = self.items.weight, *gates, self.norm.weight, self.norm.bias
        return Weights(*(each.detach().cpu().numpy().copy() for each in tensors))
