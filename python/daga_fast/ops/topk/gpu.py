"""`catalog_topk` on a GPU: kernels/catalog_topk.py."""

import torch

from ...runtime.buffers import contiguous
from ...runtime.gpu import GpuBackend
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate, backward


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    from ...kernels import catalog_topk

    x, table, bias = inputs.catalog()
    with backend.selected():
        catalog_topk.topk(
            x=x,
            table=table,
            bias=bias,
            listed=inputs.lists(),
            boosts=contiguous(inputs.boosts, torch.float32),
            fault=backend.flag,
            top_scores=outputs.scores,
            top_items=outputs.items,
        )


KERNELS = Kernels(allocate, forward, backward)
