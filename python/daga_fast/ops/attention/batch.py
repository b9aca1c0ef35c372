"""Attention within each sequence of a batch, with masks and returned weights."""

import torch
from torch import Tensor

from ...runtime import torch_private
from ...runtime.backends import falls_back
from ...runtime.operator import Operator
from ..autocast import autocast
from ..checks import check_rate
from ..random import seed_for
from . import cpu, gpu, vendor
from .plain import batch_reference
from .signature import BatchInputs, BatchOutputs, apart

_OPERATOR = Operator(
    "batch_attention",
    BatchInputs,
    BatchOutputs,
    activations=["q", "k", "v", "learned_mask"],
    parameters=[],
    results=["out", "weights"],
    saved=[],
    cpu=cpu.BATCH_KERNELS,
    gpu=gpu.BATCH_KERNELS,
    part_of="factor_attention",
)


def batch_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    *,
    key_bias: Tensor | None = None,
    mask: Tensor | None = None,
    causal: bool = False,
    dropout: float = 0.0,
    seed: Tensor | None = None,
    weight_heads: int = 0,
) -> tuple[Tensor, Tensor | None]:
    """`factor_attention` for `FactorAttention`, which has checked the shapes.

    Args:
        q: [batch, queries, factors, heads, width]; without k and v, all three as
            [batch, queries, 3, factors, heads, width].
        k, v: [batch, keys, factors, heads, width].
        key_bias: [batch, keys], added to the logits. If it is bool, True masks a key.
        mask: the same for each pair, [batch or 1, heads or 1, queries, keys].
        weight_heads: how many heads to return weights for: none, one for their mean, or all.

    Returns:
        [batch, queries, factors, width], and the weights after dropout, averaged over the factors:
        [batch, weight_heads, queries, keys], or None.
    """
    check_rate("dropout", dropout)
    q = autocast(q)
    k, v = (None, None) if k is None or v is None else (autocast(k), autocast(v))
    batch, queries, keys = q.shape[0], q.shape[1], (q if k is None else k).shape[1]
    learned_bias, learned_mask = _learned(key_bias), _learned(mask)
    key_bias, mask = _additive(key_bias), _additive(mask)
    slow = falls_back("factor_attention", q.device, q.dtype)
    if not (slow or weight_heads) and vendor.takes(
        q, batch=batch, queries=queries, keys=keys, dropout=dropout
    ):
        out = vendor.attend(
            *apart(q, k, v), key_bias=key_bias, mask=mask, causal=causal, dropout=dropout
        )
        return out, None

    seed = seed_for(q, seed) if dropout else None
    if slow:
        return batch_reference(
            *apart(q, k, v),
            key_bias=key_bias,
            mask=mask,
            causal=causal,
            dropout=dropout,
            seed=seed,
            weight_heads=weight_heads,
        )
    if learned_bias and key_bias is not None:  # the kernels have a gradient for the mask alone
        spread = key_bias[:, None, None].expand(-1, -1, queries, -1)
        key_bias, mask, learned_mask = None, spread if mask is None else mask + spread, True
    mask = None if mask is None else mask.float()
    found = _OPERATOR(
        BatchInputs(
            q,
            k,
            v,
            key_bias=key_bias,
            fixed_mask=None if learned_mask else mask,
            learned_mask=mask if learned_mask else None,
            seed=seed,
            dropout=dropout,
            causal=causal,
            weight_heads=weight_heads,
        )
    )
    return found.out, found.weights.to(q.dtype) if weight_heads else None


def _learned(mask: Tensor | None) -> bool:
    """Whether it may need a gradient. Under vmap a tensor that does can deny it."""
    if mask is None or not mask.is_floating_point() or not torch.is_grad_enabled():
        return False
    return mask.requires_grad or (not torch.compiler.is_compiling() and torch_private.transformed())


def _additive(mask: Tensor | None) -> Tensor | None:
    if mask is None or mask.is_floating_point():
        return mask
    return torch.where(mask, -torch.inf, 0.0)
