"""`discriminator_loss` in plain PyTorch."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..ragged import group_sizes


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
