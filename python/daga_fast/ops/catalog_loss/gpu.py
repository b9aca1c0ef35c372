"""`catalog_cross_entropy` on a GPU: kernels/catalog_loss.py."""

import torch
from torch import Tensor

from ...runtime.buffers import contiguous, empty
from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from ..ragged import ItemLists
from .signature import Inputs, Outputs, gradients_of_no_rows, outputs_of


def _lists(lists: ItemLists, items: int) -> tuple:
    count = len(lists.items) if lists.offsets is None else len(lists.offsets) - 1
    return *lists, count, len(lists.items), items


def allocate(backend: GpuBackend, inputs: Inputs) -> Outputs:
    return outputs_of(inputs.x)


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    from ...kernels import catalog_loss

    if inputs.x.shape[0]:
        with backend.selected():
            catalog_loss.forward(
                *inputs.catalog(),
                _lists(inputs.lists(), len(inputs.weight)),
                backend.flag,
                outputs.softmax,
                outputs.losses,
            )


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    from ...kernels import catalog_loss

    if inputs.x.shape[0] == 0:
        return gradients_of_no_rows(inputs)
    x, table, bias = inputs.catalog()
    grad = contiguous(grads["losses"], torch.float32)
    found = empty(x, x.shape), empty(grad, table.shape), empty(grad, (len(table),))
    with backend.selected():
        catalog_loss.backward(
            x,
            table,
            bias,
            _lists(inputs.lists(), len(table)),
            backend.flag,
            outputs.softmax,
            grad,
            found,
        )
    return Gradients(dict(zip(("x", "weight", "bias"), found, strict=True)))


KERNELS = Kernels(allocate, forward, backward)
