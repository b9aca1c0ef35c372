"""`discriminator_loss` on a GPU."""

import torch
from torch import Tensor

from ...runtime.buffers import contiguous, empty
from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate, arguments


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    groups = inputs.groups
    with torch.autocast(groups.device.type, enabled=False):
        by_factor = groups.transpose(0, 1) @ inputs.weight.to(groups.dtype).mT
    outputs.projected.copy_(by_factor.transpose(0, 1))
    terms = empty(outputs.slopes.zero_(), (2, groups.shape[0] * backend.module.SLICES))
    backend.launch(
        "discriminator_forward",
        **arguments(inputs, outputs),
        users=contiguous(inputs.users, torch.int64),
        seed=inputs.seed,
        terms=terms,
    )
    total, filled = terms.sum(1).unbind()
    torch.div(total, torch.clamp(filled, min=1, out=outputs.filled), out=outputs.loss)


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    members, groups = inputs.members, inputs.groups
    drawn, order = outputs.negatives.flatten().sort(stable=True)
    starts = torch.searchsorted(drawn, torch.arange(members.shape[0] + 2, device=drawn.device))
    dmembers, dprojected = empty(members, members.shape), empty(groups, groups.shape)
    backend.launch(
        "discriminator_backward",
        **arguments(inputs, outputs),
        grad=contiguous(grads["loss"], torch.float32),
        filled=outputs.filled,
        starts=starts,
        order=order,
        dmembers=dmembers,
        dprojected=dprojected,
    )
    with torch.autocast(groups.device.type, enabled=False):
        dgroups = (dprojected.transpose(0, 1) @ inputs.weight.to(groups.dtype)).transpose(0, 1)
        dweight = dprojected.permute(1, 2, 0) @ groups.transpose(0, 1)
    return Gradients({"members": dmembers, "groups": dgroups, "weight": dweight.float()})


KERNELS = Kernels(allocate, forward, backward)
