"""Softmax attention inside each group, per factor and head (DAGA's Eq. 16)."""

import torch
from torch import Tensor

from ...runtime.backends import falls_back, warn_slow
from ...runtime.operator import Operator
from ..autocast import autocast
from ..checks import check_floats, check_ids, check_offsets, check_rate
from ..random import seed_for
from . import cpu, gpu, vendor
from .batch import batch_attention
from .plain import batch_reference, reference
from .signature import Inputs, Outputs, apart

__all__ = [
    "batch_attention",
    "batch_reference",
    "factor_attention",
    "packed_attention",
    "reference",
    "vendor",
]

_OPERATOR = Operator(
    "factor_attention",
    Inputs,
    Outputs,
    activations=["q", "k", "v"],
    parameters=[],
    results=["out"],
    saved=[],
    cpu=cpu.KERNELS,
    gpu=gpu.KERNELS,
)


def factor_attention(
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
    """Each row attends to the rows of its own group; the heads are averaged.

    Args:
        q, k, v: [rows, factors, heads, width].
        offsets: [groups + 1].
        key_offsets: [groups + 1], where k and v have rows of their own.
        key_bias: one number for each row of k, added to its logits. -inf masks a key, and a row
            whose keys are all masked gives zero.
        causal: a group's row i attends to its keys up to i.
        dropout: the share of attention weights to drop.
        seed: one int64 for the dropout; by default drawn from torch's generator.

    Returns:
        [rows, factors, width].
    """
    check_floats("q", q, q, "rows", "factors", "heads", "width")
    check_floats("k", k, q, q.shape[0] if key_offsets is None else "rows", *q.shape[1:])
    check_floats("v", v, q, *k.shape)
    q, k, v = autocast(q), autocast(k), autocast(v)
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(f"q, k and v must share a dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    return _attend(Inputs(q, k, v, offsets, key_offsets, key_bias, seed, dropout, causal))


def packed_attention(
    qkv: Tensor, offsets: Tensor, key_bias: Tensor | None, dropout: float, *, causal: bool = False
) -> Tensor:
    """`factor_attention` on one tensor [rows, 3, factors, heads, width], whose gradient then needs
    no copying together."""
    inputs = Inputs(
        autocast(qkv),
        k=None,
        v=None,
        offsets=offsets,
        key_offsets=None,
        key_bias=key_bias,
        seed=None,
        dropout=dropout,
        causal=causal,
    )
    return _attend(inputs)


def _attend(inputs: Inputs) -> Tensor:
    q, k, v, offsets, key_offsets, key_bias, seed, dropout, causal = inputs
    check_offsets(offsets, q)
    check_ids("key_offsets", key_offsets, q, offsets.shape[0])
    check_rate("dropout", dropout)
    if key_bias is not None:
        check_floats("key_bias", key_bias, q, (q if k is None else k).shape[0])
    seed = seed_for(q, seed) if dropout else None
    learned = key_bias is not None and key_bias.requires_grad and torch.is_grad_enabled()
    if falls_back("factor_attention", q.device, q.dtype) or (
        learned and warn_slow("factor_attention", "key_bias needs a gradient")
    ):
        q, k, v = apart(q, k, v)
        return reference(
            q,
            k,
            v,
            offsets,
            key_offsets=key_offsets,
            key_bias=key_bias,
            causal=causal,
            dropout=dropout,
            seed=seed,
        )
    return _OPERATOR(Inputs(q, k, v, offsets, key_offsets, key_bias, seed, dropout, causal)).out
