"""The mutual-information loss between groups and their members (DAGA's Eq. 10 and 20)."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..runtime.backends import backend, cpu_shares, falls_back
from ..runtime.buffers import empty
from ..runtime.registry import (
    autocast,
    check_floats,
    check_ids,
    check_offsets,
    define,
    dense,
    differentiable,
)
from ._random import seed_for
from .ragged import group_sizes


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
        groups = dense(groups, members.dtype)
        loss, negatives, *_ = _op(members, groups, weight, offsets, users, seed, num_negatives)
    return (loss, negatives) if return_negatives else loss


def draw_negatives(
    offsets: Tensor, users: Tensor | None, rows: int, count: int, seed: Tensor
) -> Tensor:
    """Negatives from the kernel's distribution, though not its very draws."""
    generator = torch.Generator().manual_seed(int(seed))
    sizes = group_sizes(offsets, rows).tolist()
    people = (torch.arange(rows) if users is None else users.cpu())[: sum(sizes)]
    drawn = torch.full((len(sizes), count), -1)
    for g, own in enumerate(people.split(sizes) if sizes else ()):
        eligible = torch.isin(people, own, invert=True).nonzero()[:, 0]
        if len(own) and len(eligible):
            drawn[g] = eligible[torch.randint(len(eligible), (count,), generator=generator)]
    return drawn.to(offsets.device)


def reference(
    members: Tensor, groups: Tensor, weight: Tensor, offsets: Tensor, negatives: Tensor
) -> Tensor:
    """`discriminator_loss` in plain PyTorch, for given negatives."""
    sizes = group_sizes(offsets, len(members))
    projected = torch.einsum("fij,gfj->gfi", weight.to(groups.dtype), groups)
    samples = sizes + (negatives >= 0).sum(1)

    def terms(row: Tensor, group: Tensor, sign: int) -> Tensor:
        scores = sign * (members[row] * projected[group]).sum(-1)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        log_mean = logsigmoid(scores).logsumexp(-1) - math.log(scores.shape[-1])
        return -(log_mean / samples[group]).sum()

    owner = torch.repeat_interleave(sizes)
    loss = terms(torch.arange(len(owner), device=owner.device), owner, 1)
    loss = loss + terms(negatives[negatives >= 0], (negatives >= 0).nonzero()[:, 0], -1)
    return loss / (sizes > 0).sum().clamp(min=1)


def _arguments(
    members: Tensor, offsets: Tensor, negatives: Tensor, projected: Tensor, slopes: Tensor
) -> tuple:
    tensors = members.contiguous(), projected, dense(offsets, torch.int64), negatives, slopes
    return *tensors, negatives.shape[0], *members.shape, negatives.shape[1]


def _project(
    groups: Tensor,
    weight: Tensor,
    out: Tensor,
    grad: Tensor | None = None,
    dweight: Tensor | None = None,
) -> None:
    """Fills `out` with weight @ group. Given that product's `grad`, it fills `out` and `dweight`
    with the gradients of groups and weight instead."""
    if not (kernels := backend(groups)).gpu:
        shares = cpu_shares(groups.shape[0])
        sums = None if dweight is None else empty(dweight, (shares, *dweight.shape))
        operands = groups.contiguous(), dense(weight, torch.float32), *groups.shape, shares
        kernels.launch("project", groups, *operands, out, grad, sums)
        if sums is not None:
            torch.sum(sums, 0, out=dweight)
        return
    by_factor, weight = groups.transpose(0, 1), weight.to(groups.dtype)
    with torch.autocast(groups.device.type, enabled=False):
        if grad is None or dweight is None:
            out.transpose(0, 1).copy_(by_factor @ weight.mT)
        else:
            out.transpose(0, 1).copy_(grad.transpose(0, 1) @ weight)
            dweight.copy_(grad.permute(1, 2, 0) @ by_factor)


def _by_row(negatives: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """Where each row's draws start in the second tensor, which lists the draws in order of row."""
    rows, draws = members.shape[0], negatives.numel()
    if (kernels := backend(members)).gpu:
        drawn, order = negatives.flatten().sort(stable=True)
        return torch.searchsorted(drawn, torch.arange(rows + 1, device=drawn.device)), order
    found = empty(negatives, (rows + 2,)), empty(negatives, (draws,))
    kernels.launch("sort_draws", members, negatives, draws, rows, *found)
    return found


def _outputs(members: Tensor, groups: Tensor, *args: Any) -> tuple[Tensor, ...]:
    (rows, factors, _), count, draws = members.shape, groups.shape[0], args[-1]
    return (
        members.new_empty((), dtype=torch.float32),
        empty(members, (count, draws), torch.int64),
        empty(members, groups.shape),  # weight @ group
        empty(members, (rows + count * draws, factors), torch.float32),  # slopes
        members.new_empty((), dtype=torch.float32),  # groups with members
    )


def _forward(
    members: Tensor,
    groups: Tensor,
    weight: Tensor,
    offsets: Tensor,
    users: Tensor | None,
    seed: Tensor,
    draws: int,
) -> tuple[Tensor, ...]:
    outputs = loss, negatives, projected, slopes, count = _outputs(members, groups, draws)
    _project(groups, weight, projected)
    slices = backend(members).module.SLICES
    terms = empty(slopes.zero_(), (2, groups.shape[0] * slices))
    arguments = _arguments(members, offsets, negatives, projected, slopes)
    backend(members).launch(
        "discriminator_forward", members, *arguments, dense(users, torch.int64), seed, terms
    )
    total, filled = terms.sum(1).unbind()
    torch.div(total, torch.clamp(filled, min=1, out=count), out=loss)
    return outputs


def _gradients(grad: Tensor, members: Tensor, groups: Tensor, weight: Tensor, *_: Any) -> tuple:
    dweight = empty(weight, weight.shape, torch.float32)
    return empty(members, members.shape), empty(groups, groups.shape), dweight


def _backward(
    grad: Tensor,
    members: Tensor,
    groups: Tensor,
    weight: Tensor,
    offsets: Tensor,
    negatives: Tensor,
    projected: Tensor,
    slopes: Tensor,
    count: Tensor,
) -> tuple:
    dmembers, dgroups, dweight = _gradients(grad, members, groups, weight)
    dprojected = empty(projected, projected.shape)
    arguments = _arguments(members, offsets, negatives, projected, slopes)
    buffers = dense(grad, torch.float32), count, *_by_row(negatives, members), dmembers, dprojected
    backend(members).launch("discriminator_backward", members, *arguments, *buffers)
    _project(groups, weight, dgroups, dprojected, dweight)
    return dmembers, dgroups, dweight


def _differentiate(grad: Tensor, inputs: list, outputs: list) -> tuple:
    return _backward_op(grad, *inputs[:4], *outputs[1:])


_ARGS = "Tensor members, Tensor groups, Tensor weight, Tensor offsets"
_forward_op = define(
    f"discriminator_loss({_ARGS}, Tensor? users, Tensor seed, int draws)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _outputs,
)
_backward_op = define(
    f"discriminator_loss_backward(Tensor grad, {_ARGS}, Tensor negatives, Tensor projected,"
    " Tensor slopes, Tensor count) -> (Tensor, Tensor, Tensor)",
    _backward,
    _gradients,
)
_op = differentiable(_forward_op, _differentiate)
