"""The precision that torch.autocast asks an op for."""

import torch
from torch import Tensor


def autocast_dtype(x: Tensor) -> torch.dtype:
    """The dtype that autocast asks for, if it is on."""
    device = "cpu" if x.is_cpu else x.device.type
    if device != "meta" and torch.is_autocast_enabled(device) and x.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return x.dtype


def autocast(x: Tensor) -> Tensor:
    dtype = autocast_dtype(x)
    return x if dtype == x.dtype else x.to(dtype)
