"""The mutual-information loss between groups and their members (DAGA's Eq. 10 and 20)."""

from typing import Any

from torch import Tensor

from ...runtime.backends import falls_back
from ...runtime.buffers import contiguous
from ...runtime.operator import Operator
from ..autocast import autocast
from ..checks import check_floats, check_ids, check_offsets
from ..random import seed_for
from . import cpu, gpu
from .plain import draw_negatives, reference
from .signature import Inputs, Outputs

__all__ = ["discriminator_loss", "draw_negatives", "reference"]

_OPERATOR = Operator(
    "discriminator_loss",
    Inputs,
    Outputs,
    activations=["members", "groups"],
    parameters=["weight"],
    results=["loss"],
    saved=["negatives", "projected", "slopes", "filled"],
    cpu=cpu.KERNELS,
    gpu=gpu.KERNELS,
)


def discriminator_loss(
    members: Tensor,
    groups: Tensor,
    weight: Tensor,
    offsets: Tensor,
    users: Tensor | None = None,
    *,
    num_negatives: int = 5,
    seed: Tensor | None = None,
    return_negatives: bool = False,
) -> Any:
    """How badly a bilinear score tells each group's members from other groups' members.

    Negatives are drawn uniformly, with replacement, from the rows of other groups whose user is
    not also in this one. A group with no such row has no negative term.

    Args:
        members: [rows, factors, width].
        groups: [groups, factors, width].
        weight: [factors, width, width].
        offsets: [groups + 1].
        users: [rows], the person in each row; by default all differ.
        seed: one int64 for the draws; by default drawn from torch's generator.
        return_negatives: also return the drawn rows, [groups, num_negatives], -1 for none.

    Returns:
        The mean over the groups that have members, in float32.
    """
    check_floats("members", members, members, "rows", "factors", "width")
    rows, factors, width = members.shape
    check_offsets(offsets, members)
    check_floats("groups", groups, members, offsets.shape[0] - 1, factors, width)
    check_floats("weight", weight, members, factors, width, width)
    check_ids("users", users, members, rows)
    if num_negatives < 0:
        raise ValueError(f"num_negatives must not be negative, but is {num_negatives}")
    members, seed = autocast(members), seed_for(members, seed)
    if falls_back("discriminator_loss", members.device, members.dtype):
        negatives = draw_negatives(offsets, users, rows, num_negatives, seed)
        loss = reference(members, groups, weight, offsets, negatives)
    else:
        groups = contiguous(groups, members.dtype)
        outputs = _OPERATOR(Inputs(members, groups, weight, offsets, users, seed, num_negatives))
        loss, negatives = outputs.loss, outputs.negatives
    return (loss, negatives) if return_negatives else loss
