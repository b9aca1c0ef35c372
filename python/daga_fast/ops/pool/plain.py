"""`group_pool` in plain PyTorch."""

from typing import Any

import torch
from torch import Tensor

from ..ragged import group_sizes


def reference(
    x: Tensor,
    offsets: Tensor,
    query: Tensor | None = None,
    *,
    mode: str = "attention",
    return_weights: bool = False,
) -> Any:
    """`group_pool` in plain PyTorch."""
    sizes = group_sizes(offsets, len(x))
    group = torch.repeat_interleave(sizes)
    members, out = x[: len(group)], x.new_zeros(len(sizes), *x.shape[1:])

    def largest(values: Tensor) -> Tensor:
        index = group.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
        lowest = values.new_full((len(sizes), *values.shape[1:]), -torch.inf)
        return lowest.scatter_reduce(0, index, values, "amax")

    if mode == "max":
        return torch.where(sizes[:, None, None] > 0, largest(members), out)
    if query is None:
        return out.index_add(0, group, members) / sizes.clamp(min=1)[:, None, None]
    scores = (members * query).sum(-1)
    exps = (scores - largest(scores.detach())[group]).exp()
    weights = exps / exps.new_zeros(out.shape[:2]).index_add(0, group, exps)[group]
    out = out.index_add(0, group, (members * weights[..., None]).to(x.dtype))
    if not return_weights:
        return out
    return out, torch.nn.functional.pad(weights.detach(), (0, 0, 0, len(x) - len(group)))
