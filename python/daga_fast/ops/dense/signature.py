"""What `dense_block`'s kernels take and give."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.backend import Backend
from ...runtime.buffers import contiguous, empty

VECTORS = "bias", "shift", "norm_weight", "norm_bias"


class Inputs(NamedTuple):
    x: Tensor  # [rows, width], in float32 or in `dtype`
    weight: Tensor
    bias: Tensor
    shift: Tensor | None
    norm_weight: Tensor | None
    norm_bias: Tensor | None
    seed: Tensor | None
    input_dropout: float  # of the product's input
    output_dropout: float
    residual: bool
    dtype: torch.dtype  # of the product and the outputs

    def for_kernels(self) -> "Inputs":
        return self._replace(
            x=self.x.contiguous(),
            weight=contiguous(self.weight, torch.float32),
            bias=contiguous(self.bias, torch.float32),
            shift=contiguous(self.shift, torch.float32),
            norm_weight=contiguous(self.norm_weight, torch.float32),
            norm_bias=contiguous(self.norm_bias, torch.float32),
        )


class Outputs(NamedTuple):
    out: Tensor  # [rows, width]
    hidden: Tensor  # [rows, width]: the product's tanh


def allocate(backend: Backend, inputs: Inputs) -> Outputs:
    x = inputs.x
    return Outputs(out=empty(x, x.shape, inputs.dtype), hidden=empty(x, x.shape, inputs.dtype))
