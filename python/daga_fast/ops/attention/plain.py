"""Attention in plain PyTorch."""

import torch
from torch import Tensor

from .. import random
from ..ragged import group_sizes


def joint_bias(
    q: Tensor, k: Tensor, key_bias: Tensor | None, mask: Tensor | None, causal: bool
) -> Tensor | None:
    """All that is added to a batch's logits: it broadcasts to [batch, heads, queries, keys]."""
    parts = [] if mask is None else [mask]
    if key_bias is not None:
        parts.append(key_bias[:, None, None])
    if causal:
        parts.append(q.new_full((1, 1, q.shape[1], k.shape[1]), -torch.inf).triu(1))
    return sum(parts[1:], parts[0]) if parts else None


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    *,
    query_rows: Tensor,
    key_rows: Tensor,
    dropout: float,
    seed: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """A batch's output, and its weights [batch, factors, heads, queries, keys]. The rows' numbers
    decide what dropout draws."""
    *_, factors, heads, width = q.shape
    logits = torch.einsum("gifhd,gjfhd->gfhij", q, k) * width**-0.5
    if bias is None:
        weights = logits.softmax(-1)
    else:
        bias = bias[:, None]
        blind = (bias == -torch.inf).all(-1, keepdim=True)
        weights = (logits + bias.masked_fill(blind, 0)).softmax(-1)
        weights = weights.masked_fill(blind, 0).to(logits.dtype)
    problem = torch.arange(factors * heads, device=q.device).view(factors, heads, 1)
    query_slots, key_slots = (
        rows[:, None, None] * factors * heads + problem for rows in (query_rows, key_rows)
    )
    weights = random.dropout(
        weights, dropout, seed, query_slots[..., None], key_slots[..., None, :]
    )
    return torch.einsum("gfhij,gjfhd->gifhd", weights.to(v.dtype), v).mean(3), weights


def batch_reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    key_bias: Tensor | None = None,
    mask: Tensor | None = None,
    causal: bool = False,
    dropout: float = 0.0,
    seed: Tensor | None = None,
    weight_heads: int = 0,
) -> tuple[Tensor, Tensor | None]:
    """`batch_attention` in plain PyTorch, for masks that are floating point."""
    query_rows, key_rows = (
        torch.arange(t.shape[0] * t.shape[1], device=q.device).view(t.shape[:2]) for t in (q, k)
    )
    bias = joint_bias(q, k, key_bias, mask, causal)
    out, weights = _attend(
        q, k, v, bias, query_rows=query_rows, key_rows=key_rows, dropout=dropout, seed=seed
    )
    if weight_heads == 0:
        return out, None
    return out, weights.mean(1) if weight_heads > 1 else weights.mean((1, 2))[:, None]


def reference(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor,
    *,
    key_offsets: Tensor | None = None,
    key_bias: Tensor | None = None,
    causal: bool = False,
    dropout: float = 0.0,
    seed: Tensor | None = None,
) -> Tensor:
    """`factor_attention` in plain PyTorch, for one group size at a time."""
    key_offsets = offsets if key_offsets is None else key_offsets
    sizes, key_sizes = group_sizes(offsets, len(q)), group_sizes(key_offsets, len(k))
    # The empty sum gives every input a gradient even when there are no groups.
    out = torch.zeros_like(q[:, :, 0]) + (q[:0] + k[:0] + v[:0]).sum().to(q.dtype)
    for size, key_size in sorted(set(zip(sizes.tolist(), key_sizes.tolist(), strict=True))):
        chosen = (sizes == size) & (key_sizes == key_size)
        rows = offsets[:-1][chosen, None] + torch.arange(size, device=q.device)
        key_rows = key_offsets[:-1][chosen, None] + torch.arange(key_size, device=q.device)
        queries, keys = q[rows], k[key_rows]
        own_bias = None if key_bias is None else key_bias[key_rows]
        found, _ = _attend(
            queries,
            keys,
            v[key_rows],
            joint_bias(queries, keys, own_bias, mask=None, causal=causal),
            query_rows=rows,
            key_rows=key_rows,
            dropout=dropout,
            seed=seed,
        )
        out[rows] = found.to(out.dtype)
    return out
