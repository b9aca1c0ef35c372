"""`catalog_topk` on a GPU: kernels/catalog_topk.py."""

import torch

from ...runtime.buffers import contiguous
from ...runtime.gpu import GpuBackend
from ...runtime.operator import Kernels
from ..catalog_loss.gpu import _lists
from .signature import Inputs, Outputs, allocate, backward


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    from ...kernels import catalog_topk

    listed, items = inputs.lists(), len(inputs.weight)
    lists = (None, None, None, -1, 0, items) if listed is None else _lists(listed, items)
    if inputs.x.shape[0]:
        with backend.selected():
            catalog_topk.topk(
                *inputs.catalog(),
                lists,
                contiguous(inputs.boosts, torch.float32),
                backend.flag,
                *outputs,
            )


KERNELS = Kernels(allocate, forward, backward)
