"""`dense_block` on a GPU: kernels/dense.py."""

from torch import Tensor

from ...runtime.buffers import contiguous
from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients, PartialSums
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate

# A Triton program holds whole rows. A wider block is bound by its products, which torch takes best.
MAX_WIDTH = 512


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    from ...kernels import dense

    with backend.selected():
        dense.forward(block=inputs.for_kernels(), hidden=outputs.hidden, out=outputs.out)


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    from ...kernels import dense

    grad = contiguous(grads["out"], inputs.dtype)
    with backend.selected():
        dx, sums = dense.backward(block=inputs.for_kernels(), hidden=outputs.hidden, grad=grad)
    return Gradients({"x": dx}, PartialSums(sums))


KERNELS = Kernels(allocate, forward, backward)
