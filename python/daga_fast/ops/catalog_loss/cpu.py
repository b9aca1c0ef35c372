"""`catalog_cross_entropy` on a CPU: csrc/cpu/catalog_loss.h and catalog_gradient.h."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.buffers import contiguous, empty
from ...runtime.cpu import CpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from .. import catalog
from ..ragged import ItemLists
from .signature import Inputs, Outputs, gradients_of_no_rows, outputs_of


class SoftmaxGradient(NamedTuple):
    """The table's and the bias's gradients in factors: (softmax - targets).T @ (x * grad)."""

    x: Tensor
    table: Tensor
    bias: Tensor | None
    targets: ItemLists
    softmax: Tensor
    exps: Tensor
    grad: Tensor  # [rows]
    backend: CpuBackend

    def finish(self) -> dict[str, Tensor]:
        dtable, dbias = empty(self.grad, self.table.shape), empty(self.grad, (len(self.table),))
        self.backend.launch("catalog_gradient", factors=self, dtable=dtable, dbias=dbias)
        return {"weight": dtable, "bias": dbias}


def allocate(backend: CpuBackend, inputs: Inputs) -> Outputs:
    x, rows = inputs.x, inputs.x.shape[0]
    if not inputs.trains:
        return outputs_of(x)
    per_word = 2 if backend.multiplies_bfloat16 and x.dtype == torch.bfloat16 else 1
    per_vector = backend.lanes * per_word
    words = inputs.weight.shape[0] * ((rows + per_vector - 1) // per_vector * backend.lanes)
    # 1 or 0, with no comparison, which would tie an exported program to one side of it.
    fits = torch.sym_min(catalog.SCRATCH_BYTES // 4 // torch.sym_max(words, 1), 1)
    return outputs_of(x, exps=words * fits, slopes=rows)  # type: ignore[arg-type]


def forward(backend: CpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    backend.launch(
        "catalog_loss",
        **inputs.catalog()._asdict(),
        targets=inputs.lists(),
        softmax=outputs.softmax,
        exps=outputs.exps,
        slopes=outputs.slopes if inputs.trains else None,
        losses=outputs.losses,
    )


def backward(
    backend: CpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    if inputs.x.shape[0] == 0:
        return gradients_of_no_rows(inputs)
    if not inputs.trains:  # which an exported program, or one under vmap, cannot always know
        inputs = inputs._replace(trains=True)
        forward(backend, inputs, outputs := allocate(backend, inputs))
    x, table, bias = inputs.catalog()
    grad = contiguous(grads["losses"], torch.float32)
    dx = torch.mul(outputs.slopes, grad[:, None], out=empty(x, x.shape))
    factors = SoftmaxGradient(
        x, table, bias, inputs.lists(), outputs.softmax, outputs.exps, grad, backend
    )
    return Gradients({"x": dx}, factors)


KERNELS = Kernels(allocate, forward, backward)
