"""The block-diagonal two-layer MLP."""

from typing import Any

import torch
from torch import Tensor, nn

from ..ops.mlp import Unused, partly_used_mlp


class FactorMLP(nn.Module):
    """A tanh MLP for each factor: [rows, factors, width] to [rows, factors, out]."""

    def __init__(
        self, factors: int, width: int, out: int, *, bias: bool = True, **factory: Any
    ) -> None:
        super().__init__()
        self.w1 = nn.Parameter(torch.empty(factors, width, width, **factory))
        self.b1 = nn.Parameter(torch.empty(factors, width, **factory))
        self.w2 = nn.Parameter(torch.empty(factors, width, out, **factory))
        self.b2 = nn.Parameter(torch.empty(factors, out, **factory))
        if not bias:
            self.register_parameter("b1", None)
            self.register_parameter("b2", None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight, bias in ((self.w1, self.b1), (self.w2, self.b2)):
            bound = (6 / sum(weight.shape[1:])) ** 0.5  # Glorot's, for each factor
            nn.init.uniform_(weight, -bound, bound)
            if bias is not None:
                nn.init.zeros_(bias)

    def forward(self, x: Tensor, mlps: slice | None = None, unused: Unused | None = None) -> Tensor:
        """With `mlps`, only those run."""
        parameters = self.w1, _or_zeros(self.b1, self.w1), self.w2, _or_zeros(self.b2, self.w2)
        w1, b1, w2, b2 = parameters if mlps is None else [p[mlps] for p in parameters]
        return partly_used_mlp(x, w1, b1, w2, b2, unused or Unused())


def _or_zeros(bias: Tensor | None, weight: Tensor) -> Tensor:
    """Made for each call: a buffer that no state dict holds would not survive `to_empty`."""
    return weight.new_zeros(weight.shape[0], weight.shape[2]) if bias is None else bias
