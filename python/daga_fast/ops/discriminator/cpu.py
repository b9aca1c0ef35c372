"""`discriminator_loss` on a CPU: csrc/cpu/discriminator.h and project.h."""

import torch
from torch import Tensor

from ...runtime.buffers import contiguous, empty
from ...runtime.cpu import CpuBackend
from ...runtime.gradients import Gradients, PartialSums
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate, arguments


def forward(backend: CpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    groups = inputs.groups
    backend.launch(
        "project_forward",
        groups=groups.contiguous(),
        weight=contiguous(inputs.weight, torch.float32),
        projected=outputs.projected,
        parts=backend.row_parts(groups.shape[0]),
    )
    terms = empty(outputs.slopes.zero_(), (2, groups.shape[0]))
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
    backend: CpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    members, groups, negatives = inputs.members, inputs.groups, outputs.negatives
    rows, weight = members.shape[0], contiguous(inputs.weight, torch.float32)
    starts, order = empty(negatives, (rows + 2,)), empty(negatives, (negatives.numel(),))
    backend.launch("sort_draws", negatives=negatives, rows=rows, starts=starts, order=order)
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
    dgroups = empty(groups, groups.shape)
    dweight = empty(weight, (backend.row_parts(groups.shape[0]), *weight.shape))
    backend.launch(
        "project_backward",
        groups=groups.contiguous(),
        weight=weight,
        dprojected=dprojected,
        dgroups=dgroups,
        dweight=dweight,
    )
    return Gradients({"members": dmembers, "groups": dgroups}, PartialSums({"weight": dweight}))


KERNELS = Kernels(allocate, forward, backward)
