"""From counts to scores."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...ops import factor_mlp
from ...ops.counts import Network

HIDDEN = 32
_SPREAD, _GAIN = 0.15, 2.0
_WHITE_SPREAD, _LEAST_VARIANCE = 0.6, 0.01


class CountsNetwork(nn.Module):
    """A lift for each candidate from its counts, and a prior for any item from its popularity."""

    mean: Tensor
    spread: Tensor
    varies: Tensor
    whitening: Tensor

    def __init__(self, counts: int) -> None:
        super().__init__()
        self.hidden = nn.ParameterDict(
            [
                ("w1", _glorot(counts, HIDDEN)),
                ("b1", torch.zeros(1, HIDDEN)),
                ("w2", _glorot(HIDDEN, HIDDEN)),
                ("b2", torch.zeros(1, HIDDEN)),
            ]
        )
        self.lift = nn.Linear(HIDDEN, 1)
        self.prior = nn.Linear(6, 1)
        self.register_buffer("mean", torch.zeros(counts))
        self.register_buffer("spread", torch.ones(counts))
        self.register_buffer("varies", torch.ones(counts, dtype=torch.bool))
        self.register_buffer("whitening", torch.eye(counts))

    def standardise(self, counts: Tensor) -> None:
        """A count that never varies here gets no weight, as its weight could not be learned."""
        if len(counts) > 1:
            spread = counts.std(0)
            self.mean.copy_(counts.mean(0))
            self.spread.copy_(spread + _SPREAD)
            self.varies.copy_(spread > 1e-5)

    def whiten(self, counts: Tensor) -> None:
        """After `standardise`. Many counts say nearly the same, and gradient descent is slow to
        learn from their small differences unless those are magnified."""
        if len(counts) > 1:
            scaled = ((counts.to(self.mean) - self.mean) / self.spread * self.varies).double()
            variances, axes = torch.linalg.eigh(scaled.T @ scaled / len(scaled))
            self.whitening.copy_(
                axes * (_WHITE_SPREAD * (variances + _LEAST_VARIANCE).rsqrt()) @ axes.T
            )

    def squared_weights(self) -> Tensor:
        weights = self.hidden["w1"], self.hidden["w2"], self.lift.weight
        return torch.stack([weight.square().sum() for weight in weights]).sum()

    def folded(self) -> "Folded":
        """With the standardisation inside the first layer, which saves a pass over the counts."""
        layers = self.hidden
        first = self.whitening @ layers["w1"] / self.spread[:, None] * self.varies[:, None]
        return Folded(
            layers=(first, layers["b1"] - self.mean @ first, layers["w2"], layers["b2"]),
            slopes=_GAIN * self.lift.weight[0],
            offset=_GAIN * self.lift.bias,
        )

    def forward(self, counts: Tensor) -> Tensor:
        return self.folded().lifts(counts)


class Folded(NamedTuple):
    layers: tuple[Tensor, Tensor, Tensor, Tensor]  # as `factor_mlp` takes them
    slopes: Tensor
    offset: Tensor

    def lifts(self, counts: Tensor) -> Tensor:
        hidden = factor_mlp(counts[:, None], *self.layers)
        return hidden[:, 0] @ self.slopes + self.offset

    def native(self) -> Network:
        """For answering, where the counts meet the network as they are made."""
        tensors = *self.layers, self.slopes
        w1, b1, w2, b2, slopes = (tensor.detach().cpu().numpy() for tensor in tensors)
        return Network(w1=w1, b1=b1, w2=w2, b2=b2, slopes=slopes, offset=self.offset.item())


def prior_inputs(popularity: Tensor) -> Tensor:
    """Each count's logarithm, and whether any user and any group has had the item."""
    return torch.cat([popularity.log1p(), popularity[:, :2].sign() * 4], 1)


def _glorot(inputs: int, outputs: int) -> Tensor:
    bound = (6 / (inputs + outputs)) ** 0.5
    return torch.empty(1, inputs, outputs).uniform_(-bound, bound)
