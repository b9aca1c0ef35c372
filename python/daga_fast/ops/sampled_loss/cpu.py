"""`sampled_cross_entropy` on a CPU: csrc/cpu/sampled_loss.h, between torch's products."""

import torch
from torch import Tensor

from ...runtime.buffers import contiguous
from ...runtime.cpu import CpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, backward_products, outputs_of


def allocate(backend: CpuBackend, inputs: Inputs) -> Outputs:
    return outputs_of(inputs, entries=inputs.entries)


def forward(backend: CpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    own, sample = inputs.own(), contiguous(inputs.sample, torch.int64)
    torch.index_select(own.table, 0, sample, out=outputs.vectors)
    corrected = own.bias[sample] - inputs.log_chances.float()
    torch.addmm(corrected, own.x, outputs.vectors.T, out=outputs.sampled)
    backend.launch(
        "sampled_loss",
        **own._asdict(),
        sample=sample,
        sampled=outputs.sampled,
        starts=inputs.starts,
        entry_items=outputs.entry_items,
        entry_rows=outputs.entry_rows,
        derivatives=outputs.derivatives,
        slopes=outputs.slopes,
        losses=outputs.losses,
    )


def backward(
    backend: CpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    dx, sample = backward_products(inputs, outputs, grads["losses"])
    own = outputs.entry_items, outputs.entry_rows, outputs.derivatives
    return Gradients({"x": dx}, sample.with_own(*own, catalog=len(inputs.weight)))


KERNELS = Kernels(allocate, forward, backward)
