"""`discriminator_loss` on a GPU: csrc/cuda/discriminator.h."""

import torch
from torch import Tensor

from ...runtime.buffers import contiguous, empty
from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients, PartialSums
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate, arguments


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    backend.launch(
        "discriminator_forward",
        **arguments(inputs, outputs),
        groups=inputs.groups.contiguous(),
        weight=contiguous(inputs.weight, torch.float32),
        users=contiguous(inputs.users, torch.int64),
        seed=inputs.seed,
        terms=empty(outputs.loss, (len(inputs.groups),)),
        loss=outputs.loss,
        filled=outputs.filled,
    )


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    members, groups, weight = (
        inputs.members,
        inputs.groups,
        contiguous(inputs.weight, torch.float32),
    )
    starts = order = None
    if outputs.negatives.numel() > backend.module.MOST_SEARCHED_DRAWS:
        drawn, order = outputs.negatives.flatten().sort(stable=True)
        starts = torch.searchsorted(drawn, torch.arange(len(members) + 1, device=drawn.device))
    parts = min(len(groups) // 4 + 1, 512)  # a team of threads for each
    dmembers, dgroups = empty(members, members.shape), empty(groups, groups.shape)
    dweight = empty(weight, (parts, *weight.shape))
    backend.launch(
        "discriminator_backward",
        **arguments(inputs, outputs),
        groups=groups.contiguous(),
        weight=weight,
        grad=contiguous(grads["loss"], torch.float32),
        filled=outputs.filled,
        starts=starts,
        order=order,
        dprojected=empty(weight, groups.shape),
        dmembers=dmembers,
        dgroups=dgroups,
        dweight=dweight,
    )
    return Gradients({"members": dmembers, "groups": dgroups}, PartialSums({"weight": dweight}))


KERNELS = Kernels(allocate, forward, backward)
