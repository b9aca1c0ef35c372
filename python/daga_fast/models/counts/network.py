"""From counts to scores."""

import torch
from torch import Tensor, nn

from ...ops import factor_mlp

HIDDEN = 32
_SPREAD, _GAIN = 0.15, 2.0


class CountsNetwork(nn.Module):
    """A lift for each candidate from its counts, and a prior for any item from its popularity."""

    mean: Tensor
    spread: Tensor
    varies: Tensor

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

    def standardise(self, counts: Tensor) -> None:
        """A count that never varies here gets no weight, as its weight could not be learned."""
        if len(counts) > 1:
            spread = counts.std(0)
            self.mean.copy_(counts.mean(0))
            self.spread.copy_(spread + _SPREAD)
            self.varies.copy_(spread > 1e-5)

    def squared_weights(self) -> Tensor:
        weights = self.hidden["w1"], self.hidden["w2"], self.lift.weight
        return torch.stack([weight.square().sum() for weight in weights]).sum()

    def forward(self, counts: Tensor) -> Tensor:
        # The standardisation goes into the first layer, which saves a pass over the counts.
        layers = self.hidden
        weight = layers["w1"] / self.spread[:, None] * self.varies[:, None]
        bias = layers["b1"] - self.mean @ weight
        hidden = factor_mlp(counts[:, None], weight, bias, layers["w2"], layers["b2"])
        return _GAIN * (hidden[:, 0] @ self.lift.weight[0] + self.lift.bias)


def prior_inputs(popularity: Tensor) -> Tensor:
    """Each count's logarithm, and whether any user and any group has had the item."""
    return torch.cat([popularity.log1p(), popularity[:, :2].sign() * 4], 1)


def _glorot(inputs: int, outputs: int) -> Tensor:
    bound = (6 / (inputs + outputs)) ** 0.5
    return torch.empty(1, inputs, outputs).uniform_(-bound, bound)
