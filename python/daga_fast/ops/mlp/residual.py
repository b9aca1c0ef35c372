"""`factor_mlp` with the residual sums around it. On a GPU, where each sum and each sum of gradients
would be a launch, they happen inside its kernels."""

from typing import NamedTuple

from torch import Tensor

from ...runtime.backends import has_gpu_kernel
from ...runtime.buffers import contiguous, empty
from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients, PartialSums
from ...runtime.operator import Kernels, Operator
from ..autocast import autocast_dtype
from . import GPU_WIDTH, Unused, partly_used_mlp
from .signature import Weights


def sum_and_mlp(
    x: Tensor, change: Tensor | None, weights: Weights, unused: Unused
) -> tuple[Tensor, Tensor]:
    """x + change, and `partly_used_mlp` of that sum."""
    if _fuses(x, change, weights):
        y, total = _OPERATOR(Inputs(x, change, *weights, adds_y=False))
        return total, y
    total = x if change is None else x + change
    return total, partly_used_mlp(total, *weights, unused)


def sum_plus_mlp(x: Tensor, change: Tensor | None, weights: Weights) -> Tensor:
    """x + change, plus `factor_mlp` of that sum."""
    if _fuses(x, change, weights):
        return _OPERATOR(Inputs(x, change, *weights, adds_y=True)).total
    total, y = sum_and_mlp(x, change, weights, Unused())
    return total + y


def _fuses(x: Tensor, change: Tensor | None, weights: Weights) -> bool:
    return (
        has_gpu_kernel("factor_mlp", x.device, x.dtype)
        and max(weights.w1.shape[1:]) <= GPU_WIDTH
        and autocast_dtype(x) == x.dtype
        and (change is None or change.dtype == x.dtype)
    )


class Inputs(NamedTuple):
    x: Tensor  # [rows, factors, in]
    change: Tensor | None
    w1: Tensor
    b1: Tensor
    w2: Tensor
    b2: Tensor
    adds_y: bool  # to the total


class Outputs(NamedTuple):
    y: Tensor  # [rows, mlps, out]
    total: Tensor  # [rows, factors, in]


def _weights(inputs: Inputs) -> dict[str, Tensor]:
    return Weights(inputs.w1, inputs.b1, inputs.w2, inputs.b2).for_kernels()


def _allocate(backend: GpuBackend, inputs: Inputs) -> Outputs:
    x = inputs.x
    return Outputs(y=empty(x, (x.shape[0], *inputs.b2.shape)), total=empty(x, x.shape))


def _forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    from ...kernels import mlp

    with backend.selected():
        mlp.forward(
            x=inputs.x.contiguous(),
            change=contiguous(inputs.change),
            **_weights(inputs),
            y=outputs.y,
            total=outputs.total,
            adds_y=inputs.adds_y,
        )


def _backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    from ...kernels import mlp

    y, dtotal = outputs.y, contiguous(grads.get("total"))
    dy = dtotal if inputs.adds_y else contiguous(grads.get("y"))
    with backend.selected():
        dx, sums = mlp.backward(
            x=inputs.x.contiguous(),
            change=contiguous(inputs.change),
            **_weights(inputs),
            y=y,
            dy=y.new_zeros(y.shape) if dy is None else dy,
            dtotal=dtotal,
        )
    return Gradients({"x": dx, "change": dx}, PartialSums(sums))


_OPERATOR = Operator(
    "residual_mlp",
    Inputs,
    Outputs,
    activations=["x", "change"],
    parameters=["w1", "b1", "w2", "b2"],
    results=["y", "total"],
    saved=["y"],
    cpu=None,
    gpu=Kernels(_allocate, _forward, _backward),
    part_of="factor_mlp",
)
