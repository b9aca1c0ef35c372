"""The block-diagonal two-layer MLP."""

from typing import Any

import torch
from torch import Tensor, nn

from ..ops.mlp import Unused, partly_used_mlp


class FactorMLP(nn.Module):
    """A tanh MLP for each factor: [rows, factors, width] to [rows, factors, out]."""

    def __init__(self, factors: int, width: int, out: int, **factory: Any) -> None:
        super().__init__()
        self.w1 = nn.Parameter(torch.empty(factors, width, width, **factory))
        self.b1 = nn.Parameter(torch.empty(factors, width, **factory))
        self.w2 = nn.Parameter(torch.empty(factors, width, out, **factory))
        self.b2 = nn.Parameter(torch.empty(factors, out, **factory))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight, bias in ((self.w1, self.b1), (self.w2, self.b2)):
            bound = (6 / sum(weight.shape[1:])) ** 0.5  # Glorot's, for each factor
            nn.init.uniform_(weight, -bound, bound)
            nn.init.zeros_(bias)

    def forward(self, x: Tensor, mlps: slice | None = None, unused: Unused | None = None) -> Tensor:
        """With `mlps`, only those run."""
        parameters = self.w1, self.b1, self.w2, self.b2
        w1, b1, w2, b2 = parameters if mlps is None else [p[mlps] for p in parameters]
        return partly_used_mlp(x, w1, b1, w2, b2, unused or Unused())
