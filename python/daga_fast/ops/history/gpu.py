"""`history_bag` on a GPU: csrc/cuda/history.h."""

from ...runtime.gpu import GpuBackend
from ...runtime.operator import Kernels
from .signature import Histories, Inputs, Outputs, allocate, backward


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    backend.launch(
        "history_forward",
        table=inputs.table.contiguous(),
        histories=Histories.of(inputs),
        bags=outputs.bags,
        scales=outputs.scales,
    )


KERNELS = Kernels(allocate, forward, backward)
