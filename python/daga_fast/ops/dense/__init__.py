"""A square tanh layer with all that DAGA puts around it (Eq. 12 and the predictors)."""

import torch
from torch import Tensor

from ...runtime.backends import falls_back
from ...runtime.operator import Operator
from ..autocast import autocast, autocast_dtype
from ..checks import check_floats, check_rate
from ..random import seed_for
from . import cpu, gpu
from .plain import reference
from .signature import VECTORS, Inputs, Outputs

__all__ = ["dense_block", "reference"]

_OPERATOR = Operator(
    "dense_block",
    Inputs,
    Outputs,
    activations=["x"],
    parameters=["weight", "bias", "shift", "norm_weight", "norm_bias"],
    results=["out"],
    saved=["hidden"],
    cpu=cpu.KERNELS,
    gpu=gpu.KERNELS,
)


def dense_block(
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
    """layer_norm(z + tanh(z @ weight.T + bias)), where z is tanh(x + shift), or x with no shift.

    Args:
        x: [rows, width].
        weight, bias, shift: [width, width], [width] and [width].
        norm_weight, norm_bias: [width]; without them there is no LayerNorm.
        residual: whether z is added.
        dropout: the share to drop, of the result or with `drop_input` of the product's input.
        seed: one int64 for the dropout; by default drawn from torch's generator.

    Returns:
        [rows, width].
    """
    check_floats("x", x, x, "rows", "width")
    width, vectors = x.shape[1], (bias, shift, norm_weight, norm_bias)
    check_floats("weight", weight, x, width, width)
    for name, vector in zip(VECTORS, vectors, strict=True):
        if vector is not None:
            check_floats(name, vector, x, width)
    if (norm_weight is None) != (norm_bias is None):
        raise ValueError("norm_weight and norm_bias go together")
    check_rate("dropout", dropout)
    dtype = autocast_dtype(x)
    if falls_back("dense_block", x.device, dtype) or (x.is_cuda and width > gpu.MAX_WIDTH):
        return reference(
            x,
            weight,
            *vectors,
            residual=residual,
            dropout=dropout,
            drop_input=drop_input,
            seed=seed,
        )
    inputs = Inputs(
        x if x.dtype == torch.float32 else autocast(x),  # the kernels narrow float32 themselves
        weight,
        *vectors,
        seed=seed_for(x, seed) if dropout else None,
        input_dropout=dropout if drop_input else 0.0,
        output_dropout=0.0 if drop_input else dropout,
        residual=residual,
        dtype=dtype,
    )
    return _OPERATOR(inputs).out
