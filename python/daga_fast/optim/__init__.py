"""Optimizers."""

from collections.abc import Iterable

import torch
from torch import nn

from ..runtime.backends import falls_back
from . import selfcheck
from .fused_adam import Adam
from .row_adam import RowAdam

__all__ = ["Adam", "RowAdam", "adam", "selfcheck"]


def adam(
    parameters: Iterable[nn.Parameter],
    rate: float,
    epsilon: float = 1e-8,
    by_row: RowAdam | None = None,
) -> torch.optim.Optimizer:
    """Our Adam where its kernels can run, and torch's elsewhere."""
    parameters = list(parameters)
    first = parameters[0]
    if Adam.takes(parameters) and not falls_back("adam", first.device, first.dtype):
        return Adam(parameters, rate, epsilon, by_row)
    optimizer = torch.optim.Adam(
        parameters, rate, eps=epsilon, fused=True, capturable=first.is_cuda
    )
    # A CUDA graph would keep a number as it was captured, but reads a tensor anew.
    optimizer.param_groups[0]["lr"] = first.new_tensor(rate, dtype=torch.float32)
    return optimizer
