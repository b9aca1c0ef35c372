"""`history_bag` on a CPU: csrc/cpu/history.h."""

import torch

from ...runtime.buffers import empty
from ...runtime.cpu import CpuBackend
from ...runtime.operator import Kernels
from .signature import Histories, Inputs, Outputs, allocate, backward


def forward(backend: CpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    bags = outputs.bags
    sums = bags if bags.dtype == torch.float32 else empty(bags, bags.shape, torch.float32)
    backend.launch(
        "history_forward",
        table=inputs.table.contiguous(),
        histories=Histories.of(inputs),
        bags=sums,
        scales=outputs.scales,
    )
    if sums is not bags:
        bags.copy_(sums)


KERNELS = Kernels(allocate, forward, backward)
