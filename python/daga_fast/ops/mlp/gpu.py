"""`factor_mlp` on a GPU: kernels/mlp.py."""

from torch import Tensor

from ...runtime.buffers import contiguous
from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients, PartialSums
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate

GPU_WIDTH = 128  # the widest input or hidden layer that a Triton program holds


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    from ...kernels import mlp

    with backend.selected():
        mlp.forward(
            x=inputs.x.contiguous(),
            change=None,
            **inputs.weights(),
            y=outputs.y,
            total=None,
            adds_y=False,
        )


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    from ...kernels import mlp

    x, dy = inputs.x.contiguous(), contiguous(grads["y"], inputs.x.dtype)
    with backend.selected():
        dx, sums = mlp.backward(
            x=x, change=None, **inputs.weights(), y=outputs.y, dy=dy, dtotal=None
        )
    return Gradients({"x": dx}, PartialSums(sums))


KERNELS = Kernels(allocate, forward, backward)
