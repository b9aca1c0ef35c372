"""`factor_attention` in plain PyTorch."""

import torch
from torch import Tensor

from .. import random
from ..ragged import group_sizes


def block_weights(q: Tensor, k: Tensor, bias: Tensor | None) -> Tensor:
    """Attention weights [groups, factors, heads, queries, keys] for groups of one size.

    q and k are [groups, rows, factors, heads, width]; `bias` broadcasts to the weights.
    """
    logits = torch.einsum("gifhd,gjfhd->gfhij", q, k) * q.shape[-1] ** -0.5
    if bias is None:
        return logits.softmax(-1)
    blind = (bias == -torch.inf).all(-1, keepdim=True)
    weights = (logits + bias.masked_fill(blind, 0)).softmax(-1)
    return weights.masked_fill(blind, 0).to(logits.dtype)


def block_output(weights: Tensor, v: Tensor) -> Tensor:
    """The weighted values of `block_weights`, averaged over heads."""
    return torch.einsum("gfhij,gjfhd->gifhd", weights.to(v.dtype), v).mean(3)


def reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor,
    *,
    key_bias: Tensor | None = None,
    dropout: float = 0.0,
    seed: Tensor | None = None,
) -> Tensor:
    """`factor_attention` in plain PyTorch, for one group size at a time."""
    _, factors, heads, _ = q.shape
    sizes = group_sizes(offsets, len(q))
    problem = torch.arange(factors * heads, device=q.device).view(factors, heads, 1)
    # The empty sum gives every input a gradient even when there are no groups.
    out = torch.zeros_like(v[:, :, 0]) + (q[:0] + k[:0] + v[:0]).sum().to(v.dtype)
    for size in sizes[sizes > 0].unique().tolist():
        rows = offsets[:-1][sizes == size, None] + torch.arange(size, device=q.device)
        bias = None if key_bias is None else key_bias[rows][:, None, None, None]
        slot = rows[:, None, None] * factors * heads + problem
        weights = block_weights(q[rows], k[rows], bias)
        weights = random.dropout(weights, dropout, seed, slot[..., None], slot[..., None, :])
        out[rows] = block_output(weights, v[rows]).to(out.dtype)
    return out
