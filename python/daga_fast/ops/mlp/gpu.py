"""`factor_mlp` on a GPU: kernels/mlp.py."""

from torch import Tensor

from ...runtime.buffers import contiguous, empty
from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients, PartialSums
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate

GPU_WIDTH = 128  # the widest input or hidden layer that a Triton program holds


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    from ...kernels import mlp

    if inputs.x.shape[0]:
        with backend.selected():
            mlp.forward(x=inputs.x.contiguous(), y=outputs.y, **inputs.weights())


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    from ...kernels import mlp

    x, y, weights = inputs.x.contiguous(), outputs.y, inputs.weights()
    rows, factors, width = x.shape
    parts = mlp.shares(rows, y.shape[1])
    sums = {name: empty(t, (parts, *t.shape)) for name, t in weights.items()}
    each = x.new_empty((rows, y.shape[1] // factors, factors, width))
    if rows:
        with backend.selected():
            mlp.backward(
                x,
                weights["w1"],
                weights["b1"],
                weights["w2"],
                y,
                contiguous(grads["y"], x.dtype),
                [each, *sums.values()],
            )
    return Gradients({"x": each.sum(1)}, PartialSums(sums))


KERNELS = Kernels(allocate, forward, backward)
