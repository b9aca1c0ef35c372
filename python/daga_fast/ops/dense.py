"""A square tanh layer with all that DAGA puts around it (Eq. 12 and the predictors)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..runtime.backends import DTYPES, backend, cpu_shares, falls_back
from ..runtime.buffers import empty
from ..runtime.registry import (
    autocast,
    autocast_dtype,
    check_floats,
    check_rate,
    define,
    dense,
    differentiable,
)
from . import _random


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
    width, parameters = x.shape[1], (weight, bias, shift, norm_weight, norm_bias)
    check_floats("weight", weight, x, width, width)
    for name, vector in zip(_VECTORS, parameters[1:], strict=True):
        if vector is not None:
            check_floats(name, vector, x, width)
    if (norm_weight is None) != (norm_bias is None):
        raise ValueError("norm_weight and norm_bias go together")
    check_rate("dropout", dropout)
    dtype = autocast_dtype(x)
    if falls_back("dense_block", x.device, dtype) or backend(x).gpu:
        options: dict[str, Any] = {"residual": residual, "drop_input": drop_input, "seed": seed}
        return reference(x, *parameters, dropout=dropout, **options)
    seed = _random.seed_for(x, seed) if dropout else None
    rates = (dropout, 0.0) if drop_input else (0.0, dropout)
    x = x if x.dtype == torch.float32 else autocast(x)  # the kernel narrows float32 itself
    return _op(x, *parameters, seed, *rates, residual, dtype)[0]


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
    """`dense_block` in plain PyTorch, which is also what a GPU runs."""

    def drop(t: Tensor) -> Tensor:
        if seed is None:
            return F.dropout(t, dropout)
        rows, columns = (torch.arange(size, device=t.device) for size in t.shape)
        return _random.dropout(t, dropout, seed, rows[:, None], columns)

    z = autocast(x if shift is None else (x + shift).tanh().to(x.dtype))
    y = F.linear(drop(z) if drop_input else z, weight.to(z.dtype), bias.to(z.dtype)).tanh()
    y = z + y if residual else y
    if norm_weight is not None and norm_bias is not None:
        y = F.layer_norm(y, y.shape[1:], norm_weight.to(y.dtype), norm_bias.to(y.dtype)).to(z.dtype)
    return y if drop_input else drop(y)


def _launch(hidden: Tensor, x: Tensor, args: tuple, shares: int, *buffers: Tensor | None) -> None:
    parameters = [dense(p, torch.float32) for p in args[:5]]
    arguments = x.contiguous(), DTYPES[x.dtype], *parameters, *args[5:9], *x.shape, shares
    backend(x).launch("dense_block", hidden, *arguments, hidden, *buffers)


def _outputs(x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    """The result and the hidden layer."""
    return empty(x, x.shape, args[-1]), empty(x, x.shape, args[-1])


def _forward(x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    out, hidden = _outputs(x, *args)
    _launch(hidden, x, args, cpu_shares(x.shape[0]), out, None, None, None)
    return out, hidden


def _gradients(grad: Tensor, hidden: Tensor, x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    """That of x, then the weight's with the vectors' below it."""
    width = x.shape[1]
    return empty(x, x.shape), x.new_empty((width + len(_VECTORS), width), dtype=torch.float32)


def _backward(grad: Tensor, hidden: Tensor, x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    (dx, total), shares = _gradients(grad, hidden, x), cpu_shares(x.shape[0])
    sums = empty(total, (shares, *total.shape))
    _launch(hidden, x, args, shares, None, dense(grad, hidden.dtype), dx, sums)
    return dx, torch.sum(sums, 0, out=total)


def _differentiate(grad: Tensor, inputs: list, outputs: list) -> tuple:
    dx, total = _backward_op(grad, outputs[1], *inputs)
    return dx, total[: -len(_VECTORS)], *total[-len(_VECTORS) :].unbind()


_VECTORS = "bias", "shift", "norm_weight", "norm_bias"
_ARGS = (
    "Tensor x, Tensor weight, Tensor bias, Tensor? shift, Tensor? norm_weight, Tensor? norm_bias,"
    " Tensor? seed, float before, float after, bool residual, ScalarType dtype"
)
_forward_op = define(f"dense_block({_ARGS}) -> (Tensor, Tensor)", _forward, _outputs)
_backward_op = define(
    f"dense_block_backward(Tensor grad, Tensor hidden, {_ARGS}) -> (Tensor, Tensor)",
    _backward,
    _gradients,
)
_op = differentiable(_forward_op, _differentiate)
