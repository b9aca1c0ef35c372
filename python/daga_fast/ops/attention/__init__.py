"""Softmax attention inside each group, per factor and head (DAGA's Eq. 16)."""

import torch
from torch import Tensor

from ...runtime.backends import falls_back, warn_slow
from ...runtime.operator import Operator
from ..autocast import autocast
from ..checks import check_floats, check_offsets, check_rate
from ..random import seed_for
from . import cpu, gpu
from .plain import block_output, block_weights, reference
from .signature import Inputs, Outputs

__all__ = ["block_output", "block_weights", "factor_attention", "packed_attention", "reference"]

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
    key_bias: Tensor | None = None,
    dropout: float = 0.0,
    seed: Tensor | None = None,
) -> Tensor:
    """Each row attends to the rows of its own group; the heads are averaged.

    Args:
        q, k, v: [rows, factors, heads, width].
        offsets: [groups + 1].
        key_bias: [rows], added to each key's logits. -inf masks a key, and a row whose keys are
            all masked gives zero.
        dropout: the share of attention weights to drop.
        seed: one int64 for the dropout; by default drawn from torch's generator.

    Returns:
        [rows, factors, width].
    """
    check_floats("q", q, q, "rows", "factors", "heads", "width")
    check_floats("k", k, q, *q.shape)
    check_floats("v", v, q, *q.shape)
    q, k, v = autocast(q), autocast(k), autocast(v)
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(f"q, k and v must share a dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    return _attend(q, k, v, offsets, key_bias, dropout, seed)


def packed_attention(
    qkv: Tensor, offsets: Tensor, key_bias: Tensor | None, dropout: float
) -> Tensor:
    """`factor_attention` on one tensor [rows, 3, factors, heads, width], whose gradient then needs
    no copying together."""
    return _attend(autocast(qkv), None, None, offsets, key_bias, dropout, None)


def _attend(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    offsets: Tensor,
    key_bias: Tensor | None,
    dropout: float,
    seed: Tensor | None,
) -> Tensor:
    check_offsets(offsets, q)
    check_rate("dropout", dropout)
    if key_bias is not None:
        check_floats("key_bias", key_bias, q, q.shape[0])
    seed = seed_for(q, seed) if dropout else None
    inputs = Inputs(q, k, v, offsets, key_bias, seed, dropout)
    learned = key_bias is not None and key_bias.requires_grad and torch.is_grad_enabled()
    if falls_back("factor_attention", q.device, q.dtype) or (
        learned and warn_slow("factor_attention", "key_bias needs a gradient")
    ):
        q, k, v = inputs.apart()
        return reference(q, k, v, offsets, key_bias=key_bias, dropout=dropout, seed=seed)
    return _OPERATOR(inputs).out
