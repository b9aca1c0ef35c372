"""What `factor_mlp`'s kernels take and give."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.backend import Backend
from ...runtime.buffers import contiguous, empty


class Weights(NamedTuple):
    w1: Tensor  # [mlps, in, hidden]
    b1: Tensor  # [mlps, hidden]
    w2: Tensor  # [mlps, hidden, out]
    b2: Tensor  # [mlps, out]

    def for_kernels(self) -> dict[str, Tensor]:
        return {
            name: contiguous(t, torch.float32) for name, t in zip(self._fields, self, strict=True)
        }


class Inputs(NamedTuple):
    x: Tensor  # [rows, factors, in]
    w1: Tensor
    b1: Tensor
    w2: Tensor
    b2: Tensor
    unused_rows: int
    unused_mlps: int

    def weights(self) -> dict[str, Tensor]:
        return Weights(self.w1, self.b1, self.w2, self.b2).for_kernels()


class Outputs(NamedTuple):
    y: Tensor  # [rows, mlps, out]


def allocate(backend: Backend, inputs: Inputs) -> Outputs:
    return Outputs(empty(inputs.x, (inputs.x.shape[0], *inputs.b2.shape)))
