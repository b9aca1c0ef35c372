"""What `factor_mlp`'s kernels take and give."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.backend import Backend
from ...runtime.buffers import contiguous, empty


class Inputs(NamedTuple):
    x: Tensor  # [rows, factors, in]
    w1: Tensor  # [mlps, in, hidden]
    b1: Tensor  # [mlps, hidden]
    w2: Tensor  # [mlps, hidden, out]
    b2: Tensor  # [mlps, out]
    unused_rows: int
    unused_mlps: int

    def weights(self) -> dict[str, Tensor]:
        """As the kernels read them."""
        named = {"w1": self.w1, "b1": self.b1, "w2": self.w2, "b2": self.b2}
        return {name: contiguous(t, torch.float32) for name, t in named.items()}


class Outputs(NamedTuple):
    y: Tensor  # [rows, mlps, out]


def allocate(backend: Backend, inputs: Inputs) -> Outputs:
    return Outputs(empty(inputs.x, (inputs.x.shape[0], *inputs.b2.shape)))
