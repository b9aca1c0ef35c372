"""The launchers' check. A kernel sees an address alone, and would read anything as its own."""

from collections.abc import Sequence

import torch
from torch import Tensor

FLOATS = torch.float32, torch.bfloat16, torch.float16


def require(
    like: Tensor,
    dtypes: torch.dtype | Sequence[torch.dtype],
    shape: Sequence[int] | None,
    **tensors: Tensor | None,
) -> None:
    """Each tensor that is given must be contiguous, on the device of `like`, of one of these dtypes
    and, unless that is None, of this shape."""
    allowed = (dtypes,) if isinstance(dtypes, torch.dtype) else dtypes
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        if tensor.dtype not in allowed:
            raise TypeError(f"{name} cannot be {tensor.dtype}")
        if tensor.device != like.device:
            raise TypeError(f"{name} is on {tensor.device}, not {like.device}")
        if shape is not None and tensor.shape != tuple(shape):
            raise TypeError(f"{name} must be {list(shape)}, not {list(tensor.shape)}")
        if not tensor.is_contiguous():
            raise TypeError(f"{name} must be contiguous")
