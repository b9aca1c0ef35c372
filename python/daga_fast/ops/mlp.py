"""A two-layer tanh MLP for each factor (DAGA's Eq. 13-15 and 17)."""

from typing import Any

import torch
from torch import Tensor

from ._buffers import empty
from ._define import autocast, check_floats, define, dense, differentiable
from ._native import backend, falls_back, on_device, warn_slow

GPU_WIDTH = 128  # the widest input or hidden layer that a Triton program holds


def factor_mlp(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    """tanh(tanh(x @ w1 + b1) @ w2 + b2), with each factor's own weights.

    Args:
        x: [rows, factors, in].
        w1, b1: [factors, in, hidden] and [factors, hidden].
        w2, b2: [factors, hidden, out] and [factors, out].

    Returns:
        [rows, factors, out], in x's dtype.
    """
    check_floats("x", x, x, "rows", "factors", "in")
    _, factors, width = x.shape
    check_floats("w1", w1, x, factors, width, "hidden")
    check_floats("b1", b1, x, factors, w1.shape[2])
    check_floats("w2", w2, x, factors, w1.shape[2], "out")
    check_floats("b2", b2, x, factors, w2.shape[2])
    x = autocast(x)
    wide = x.is_cuda and max(w1.shape[1:]) > GPU_WIDTH
    if falls_back("factor_mlp", x.device, x.dtype) or (
        wide and warn_slow("factor_mlp", f"the GPU kernel takes factors up to {GPU_WIDTH} wide")
    ):
        return reference(x, w1, b1, w2, b2)
    return _op(x, w1, b1, w2, b2)


def reference(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    """`factor_mlp` in plain PyTorch."""
    y = x.transpose(0, 1)
    for weight, bias in ((w1, b1), (w2, b2)):
        y = torch.baddbmm(bias[:, None].to(y.dtype), y, weight.to(y.dtype)).tanh()
    return y.transpose(0, 1)


def _launch_cpu(x: Tensor, weights: list[Tensor], shares: int, y: Tensor, *buffers: Any) -> None:
    sizes = *x.shape, *weights[2].shape[1:], shares, buffers[0] is not None
    backend(x).launch("mlp", x, x, *weights, *sizes, y, *buffers)


def _cpu_shares(x: Tensor) -> int:
    """Row ranges for each factor: enough to balance the threads, and few, as each has sums."""
    rows, factors, _ = x.shape
    return max(1, min(rows // 96, -(-4 * torch.get_num_threads() // factors)))


def _output(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    return empty(x, (x.shape[0], *b2.shape))


def _forward(x: Tensor, *parameters: Tensor) -> Tensor:
    y, x = _output(x, *parameters), x.contiguous()
    weights = [dense(p, torch.float32) for p in parameters]
    if not backend(x).gpu:
        _launch_cpu(x, weights, _cpu_shares(x), y, *[None] * 6)
    elif x.shape[0]:
        from ..kernels import mlp

        with on_device(x):
            mlp.forward(x, y, *weights)
    return y


def _gradients(grad: Tensor, y: Tensor, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
    return empty(x, x.shape), *(empty(x, p.shape, torch.float32) for p in parameters)


def _backward(grad: Tensor, y: Tensor, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
    if x.shape[0] == 0:
        return tuple(g.zero_() for g in _gradients(grad, y, x, *parameters))
    x, y, grad, dx = x.contiguous(), y.contiguous(), dense(grad, x.dtype), empty(x, x.shape)
    weights = [dense(p, torch.float32) for p in parameters]
    if gpu := backend(x).gpu:
        from ..kernels import mlp
    shares = mlp.shares(*x.shape[:2]) if gpu else _cpu_shares(x)
    leading = (shares,) if gpu or shares > 1 else ()
    partial = [empty(x, (*leading, *p.shape), torch.float32) for p in parameters]
    if gpu:
        with on_device(x):
            mlp.backward(x, weights[0], weights[1], weights[2], y, grad, [dx, *partial])
    else:
        _launch_cpu(x, weights, shares, y, grad, dx, *partial)
    return dx, *([p.sum(0) for p in partial] if leading else partial)


_ARGS = "Tensor x, Tensor w1, Tensor b1, Tensor w2, Tensor b2"
_forward_op = define(f"factor_mlp({_ARGS}) -> Tensor", _forward, _output)
_backward_op = define(
    f"factor_mlp_backward(Tensor grad, Tensor y, {_ARGS})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _gradients,
)
_op = differentiable(
    _forward_op, lambda grad, inputs, outputs: _backward_op(grad, outputs[0], *inputs), needs_output=True
)
