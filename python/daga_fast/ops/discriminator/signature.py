"""What `discriminator_loss`'s kernels take and give."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.backend import Argument, Backend
from ...runtime.buffers import contiguous, empty


class Inputs(NamedTuple):
    members: Tensor  # [rows, factors, width]
    groups: Tensor  # [groups, factors, width]
    weight: Tensor  # [factors, width, width]
    offsets: Tensor
    users: Tensor | None
    seed: Tensor
    draws: int  # negatives for each group


class Outputs(NamedTuple):
    loss: Tensor
    negatives: Tensor  # [groups, draws]
    projected: Tensor  # [groups, factors, width]: weight @ group
    slopes: Tensor  # [rows + groups * draws, factors]: the loss's derivative by each score
    filled: Tensor  # the number of groups with members, at least 1


def allocate(backend: Backend, inputs: Inputs) -> Outputs:
    members, count = inputs.members, inputs.groups.shape[0]
    rows, factors, _ = members.shape
    return Outputs(
        loss=members.new_empty((), dtype=torch.float32),
        negatives=empty(members, (count, inputs.draws), torch.int64),
        projected=empty(members, inputs.groups.shape),
        slopes=empty(members, (rows + count * inputs.draws, factors), torch.float32),
        filled=members.new_empty((), dtype=torch.float32),
    )


def arguments(inputs: Inputs, outputs: Outputs) -> dict[str, Argument]:
    """Of both passes' kernels."""
    return {
        "members": inputs.members.contiguous(),
        "offsets": contiguous(inputs.offsets, torch.int64),
        "projected": outputs.projected,
        "negatives": outputs.negatives,
        "slopes": outputs.slopes,
    }
