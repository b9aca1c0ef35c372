"""Optimizers."""

from collections.abc import Iterable

import torch
from torch import nn

from .fused_adam import Adam
from .row_rmsprop import RowRMSprop

__all__ = ["Adam", "CpuAdam", "RowRMSprop", "adam"]

CpuAdam = Adam  # its name while it served CPUs alone


def adam(parameters: Iterable[nn.Parameter], rate: float) -> torch.optim.Optimizer:
    parameters = list(parameters)
    if all(p.is_cpu and p.dtype == torch.float32 for p in parameters):
        return Adam(parameters, rate)
    optimizer = torch.optim.Adam(parameters, rate, fused=True, capturable=parameters[0].is_cuda)
    # A CUDA graph would keep a number as it was captured, but reads a tensor anew.
    optimizer.param_groups[0]["lr"] = parameters[0].new_tensor(rate, dtype=torch.float32)
    return optimizer
