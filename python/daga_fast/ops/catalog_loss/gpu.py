"""`catalog_cross_entropy` on a GPU: kernels/catalog_loss.py and catalog_gradient.py."""

from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.buffers import contiguous, empty
from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, gradients_of_no_rows, outputs_of


class SoftmaxGradient(NamedTuple):
    """The table's and the bias's gradients in factors, for 16-bit rows: dlogits.T @ x."""

    dlogits: Tensor  # [rows, items or more]
    x: Tensor
    items: int
    backend: GpuBackend

    def finish(self) -> dict[str, Tensor]:
        from ...kernels import table_gradient

        dtable, dbias = _table_gradients(self.x, self.items)
        with self.backend.selected():
            table_gradient.store(
                dlogits=self.dlogits, x=self.x, dtable=dtable, dbias=dbias, adds=False
            )
        return {"weight": dtable, "bias": dbias}


def _table_gradients(x: Tensor, items: int) -> tuple[Tensor, Tensor]:
    return empty(x, (items, x.shape[1]), torch.float32), empty(x, (items,), torch.float32)


def allocate(backend: GpuBackend, inputs: Inputs) -> Outputs:
    return outputs_of(inputs.x)


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    from ...kernels import catalog_loss

    with backend.selected():
        catalog_loss.forward(
            **inputs.catalog()._asdict(),
            targets=inputs.lists(),
            fault=backend.flag,
            softmax=outputs.softmax,
            losses=outputs.losses,
        )


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    from ...kernels import catalog_gradient

    if inputs.x.shape[0] == 0:
        return gradients_of_no_rows(inputs)
    x, table, bias = inputs.catalog()
    blocks = catalog_gradient.logit_gradients(
        x=x,
        table=table,
        bias=bias,
        targets=inputs.lists(),
        fault=backend.flag,
        softmax=outputs.softmax,
        grad=contiguous(grads["losses"], torch.float32),
    )
    with backend.selected():
        first = next(blocks)
        is_whole = len(first.block.x) == len(x) and len(first.block.table) == len(table)
        if is_whole and x.dtype != torch.float32:
            return Gradients(
                {"x": first.by_x()}, SoftmaxGradient(first.dlogits, x, len(table), backend)
            )
        dx = torch.zeros_like(x, dtype=torch.float32)
        dtable, dbias = _table_gradients(x, len(table))
        for one in chain([first], blocks):
            dx[one.block.rows].add_(one.by_x())
            one.store_by_table(dtable=dtable, dbias=dbias)
    return Gradients({"x": dx.to(x.dtype), "weight": dtable, "bias": dbias})


KERNELS = Kernels(allocate, forward, backward)
