"""`dense_block` on a CPU: csrc/cpu/dense.h."""

from torch import Tensor

from ...runtime.buffers import contiguous, empty
from ...runtime.cpu import CpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from .signature import VECTORS, Inputs, Outputs, allocate


def forward(backend: CpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    block = inputs.for_kernels()
    parts = backend.row_parts(block.x.shape[0])
    backend.launch(
        "dense_forward", x=block.x, block=block, hidden=outputs.hidden, out=outputs.out, parts=parts
    )


def backward(
    backend: CpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    block = inputs.for_kernels()
    rows, width = block.x.shape
    dx = empty(block.x, (rows, width))
    # For each part of the rows, the weight's gradient with the vectors' below it.
    sums = empty(block.weight, (backend.row_parts(rows), width + len(VECTORS), width))
    grad = contiguous(grads["out"], inputs.dtype)
    backend.launch(
        "dense_backward", x=block.x, block=block, hidden=outputs.hidden, grad=grad, dx=dx, sums=sums
    )
    total = sums.sum(0)
    vectors = dict(zip(VECTORS, total[width:].unbind(), strict=True))
    return Gradients({"x": dx, "weight": total[:width], **vectors})


KERNELS = Kernels(allocate, forward, backward)
