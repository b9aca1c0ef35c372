"""`history_bag` on a GPU: csrc/cuda/history.h."""

import torch

from ...runtime.buffers import empty
from ...runtime.gpu import GpuBackend
from ...runtime.operator import Kernels
from ..random import dropout_gain
from .signature import Histories, Inputs, Outputs, allocate, backward

_PARTS = 16  # threads that share each column of a history


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    sums, counts = (empty(t, (_PARTS, *t.shape), torch.float32) for t in outputs)
    backend.launch(
        "history_forward",
        table=inputs.table.contiguous(),
        histories=Histories.of(inputs),
        sums=sums,
        counts=counts,
    )
    torch.mul(
        counts.sum(0).clamp_(min=1).rsqrt_(), dropout_gain(inputs.dropout), out=outputs.scales
    )
    torch.mul(sums.sum(0), outputs.scales, out=outputs.bags)


KERNELS = Kernels(allocate, forward, backward)
