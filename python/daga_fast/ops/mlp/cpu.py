"""`factor_mlp` on a CPU: csrc/cpu/mlp.h."""

from torch import Tensor

from ...runtime.buffers import contiguous, empty
from ...runtime.cpu import CpuBackend
from ...runtime.gradients import Gradients, PartialSums
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate


def forward(backend: CpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    rows, factors, _ = inputs.x.shape
    backend.launch(
        "mlp_forward",
        x=inputs.x.contiguous(),
        **inputs.weights(),
        y=outputs.y,
        unused_rows=inputs.unused_rows,
        unused_mlps=inputs.unused_mlps,
        parts=backend.row_parts(rows, tasks_in_each=factors),
    )


def backward(
    backend: CpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    x, weights = inputs.x.contiguous(), inputs.weights()
    rows, factors, _ = x.shape
    dx, parts = empty(x, x.shape), backend.row_parts(rows, tasks_in_each=factors)
    sums = {name: empty(t, (parts, *t.shape)) for name, t in weights.items()}
    backend.launch(
        "mlp_backward",
        x=x,
        **weights,
        y=outputs.y,
        unused_rows=inputs.unused_rows,
        unused_mlps=inputs.unused_mlps,
        grad=contiguous(grads["y"], x.dtype),
        dx=dx,
        dw1=sums["w1"],
        db1=sums["b1"],
        dw2=sums["w2"],
        db2=sums["b2"],
    )
    return Gradients({"x": dx}, PartialSums(sums))


KERNELS = Kernels(allocate, forward, backward)
