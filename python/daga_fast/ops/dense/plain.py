"""`dense_block` in plain PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .. import random
from ..autocast import autocast


def reference(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    shift: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    *,
    residual: bool = False,
    dropout: float = 0.0,
    drop_input: bool = False,
    seed: Tensor | None = None,
) -> Tensor:
    """`dense_block` in plain PyTorch."""

    def drop(t: Tensor) -> Tensor:
        if seed is None:
            return F.dropout(t, dropout)
        rows, columns = (torch.arange(size, device=t.device) for size in t.shape)
        return random.dropout(t, dropout, seed, rows[:, None], columns)

    z = autocast(x if shift is None else (x + shift).tanh().to(x.dtype))
    y = F.linear(drop(z) if drop_input else z, weight.to(z.dtype), bias.to(z.dtype)).tanh()
    y = z + y if residual else y
    if norm_weight is not None and norm_bias is not None:
        y = F.layer_norm(y, y.shape[1:], norm_weight.to(y.dtype), norm_bias.to(y.dtype)).to(z.dtype)
    return y if drop_input else drop(y)
