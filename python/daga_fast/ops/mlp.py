"""A two-layer tanh MLP for each factor (DAGA's Eq. 13-15 and 17)."""

from typing import Any

import torch
from torch import Tensor

from ..runtime.backends import backend, cpu_shares, falls_back, on_device, warn_slow
from ..runtime.buffers import empty
from ..runtime.registry import autocast, check_floats, define, dense, differentiable

GPU_WIDTH = 128  # the widest input or hidden layer that a Triton program holds


def factor_mlp(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    """tanh(tanh(x @ w1 + b1) @ w2 + b2), with each factor's own weights.

    Args:
        x: [rows, factors, in].
        w1, b1: [mlps, in, hidden] and [mlps, hidden]. `mlps` is a multiple of `factors`, and
            MLP i reads factor i % factors.
        w2, b2: [mlps, hidden, out] and [mlps, out].

    Returns:
        [rows, mlps, out], in x's dtype.
    """
    return sparing_mlp(x, w1, b1, w2, b2, 0, 0)


def sparing_mlp(
    x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, idle_rows: int, idle_mlps: int
) -> Tensor:
    """`factor_mlp` for a caller that ignores what the first `idle_mlps` give for the first
    `idle_rows`. The CPU's kernel then leaves that out."""
    check_floats("x", x, x, "rows", "factors", "in")
    _, factors, width = x.shape
    check_floats("w1", w1, x, "mlps", width, "hidden")
    mlps, _, hidden = w1.shape
    if mlps % factors:
        raise ValueError(f"w1 must be for a multiple of {factors} factors, not {mlps}")
    check_floats("b1", b1, x, mlps, hidden)
    check_floats("w2", w2, x, mlps, hidden, "out")
    check_floats("b2", b2, x, mlps, w2.shape[2])
    x = autocast(x)
    wide = x.is_cuda and max(w1.shape[1:]) > GPU_WIDTH
    if falls_back("factor_mlp", x.device, x.dtype) or (
        wide and warn_slow("factor_mlp", f"the GPU kernel takes factors up to {GPU_WIDTH} wide")
    ):
        return reference(x, w1, b1, w2, b2)
    return _op(x, w1, b1, w2, b2, idle_rows, idle_mlps)


def reference(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    """`factor_mlp` in plain PyTorch."""
    y, copies = x.transpose(0, 1), len(w1) // x.shape[1]
    y = y.repeat(copies, 1, 1) if copies > 1 else y
    for weight, bias in ((w1, b1), (w2, b2)):
        y = torch.baddbmm(bias[:, None].to(y.dtype), y, weight.to(y.dtype)).tanh()
    return y.transpose(0, 1)


def _launch_cpu(x: Tensor, weights: list[Tensor], *rest: Any) -> None:
    backend(x).launch("mlp", x, x, *weights, *x.shape, *weights[2].shape, *rest)


def _output(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, *_: int) -> Tensor:
    return empty(x, (x.shape[0], *b2.shape))


def _forward(x: Tensor, *args: Any) -> Tensor:
    y, x = _output(x, *args), x.contiguous()
    weights = [dense(p, torch.float32) for p in args[:4]]
    if not backend(x).gpu:
        _launch_cpu(x, weights, cpu_shares(*x.shape[:2]), *args[4:], y, *[None] * 6)
    elif x.shape[0]:
        from ..kernels import mlp

        with on_device(x):
            mlp.forward(x, y, *weights)
    return y


def _gradients(grad: Tensor, y: Tensor, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    return empty(x, x.shape), *(empty(x, p.shape, torch.float32) for p in args[:4])


def _backward(grad: Tensor, y: Tensor, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    if x.shape[0] == 0:
        return tuple(g.zero_() for g in _gradients(grad, y, x, *args))
    x, y, grad = x.contiguous(), y.contiguous(), dense(grad, x.dtype)
    (rows, factors, width), weights = x.shape, [dense(p, torch.float32) for p in args[:4]]
    if gpu := backend(x).gpu:
        from ..kernels import mlp
    shares = mlp.shares(*y.shape[:2]) if gpu else cpu_shares(rows, factors)
    leading = (shares,) if gpu or shares > 1 else ()
    partial = [empty(x, (*leading, *p.shape), torch.float32) for p in args[:4]]
    if gpu:
        each = x.new_empty((rows, y.shape[1] // factors, factors, width))  # every MLP's part of dx
        with on_device(x):
            mlp.backward(x, weights[0], weights[1], weights[2], y, grad, [each, *partial])
        dx = each.sum(1) if each.shape[1] > 1 else each[:, 0]
    else:
        _launch_cpu(x, weights, shares, *args[4:], y, grad, dx := empty(x, x.shape), *partial)
    return dx, *([p.sum(0) for p in partial] if leading else partial)


_ARGS = "Tensor x, Tensor w1, Tensor b1, Tensor w2, Tensor b2, SymInt idle_rows, int idle_mlps"
_forward_op = define(f"factor_mlp({_ARGS}) -> Tensor", _forward, _output)
_backward_op = define(
    f"factor_mlp_backward(Tensor grad, Tensor y, {_ARGS})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _gradients,
)
_op = differentiable(
    _forward_op,
    lambda grad, inputs, outputs: _backward_op(grad, outputs[0], *inputs),
    needs_output=True,
)
