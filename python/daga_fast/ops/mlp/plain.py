"""`factor_mlp` in plain PyTorch."""

import torch
from torch import Tensor


def reference(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    """`factor_mlp` in plain PyTorch."""
    y, copies = x.transpose(0, 1), len(w1) // x.shape[1]
    y = y.repeat(copies, 1, 1) if copies > 1 else y
    for weight, bias in ((w1, b1), (w2, b2)):
        y = torch.baddbmm(bias[:, None].to(y.dtype), y, weight.to(y.dtype)).tanh()
    return y.transpose(0, 1)
