"""Softmax attention inside each group, per factor and head (DAGA's Eq. 16)."""

from typing import Any

import torch
from torch import Tensor

from ..runtime.backends import backend, falls_back, warn_slow
from ..runtime.buffers import empty
from ..runtime.registry import (
    autocast,
    check_floats,
    check_offsets,
    check_rate,
    define,
    dense,
    differentiable,
)
from . import _random
from .ragged import group_sizes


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
    seed = _random.seed_for(q, seed) if dropout else None
    learned = key_bias is not None and key_bias.requires_grad and torch.is_grad_enabled()
    if falls_back("factor_attention", q.device, q.dtype) or (
        learned and warn_slow("factor_attention", "key_bias needs a gradient")
    ):
        q, k, v = _apart(q, k, v)
        return reference(q, k, v, offsets, key_bias=key_bias, dropout=dropout, seed=seed)
    return _op(q, k, v, offsets, key_bias, seed, dropout)


def _apart(q: Tensor, k: Tensor | None, v: Tensor | None) -> tuple[Tensor, ...]:
    return q.unbind(1) if k is None or v is None else (q, k, v)


def dense_weights(q: Tensor, k: Tensor, bias: Tensor | None) -> Tensor:
    """Attention weights [groups, factors, heads, queries, keys] for groups of one size.

    q and k are [groups, rows, factors, heads, width]; `bias` broadcasts to the weights.
    """
    logits = torch.einsum("gifhd,gjfhd->gfhij", q, k) * q.shape[-1] ** -0.5
    if bias is None:
        return logits.softmax(-1)
    blind = (bias == -torch.inf).all(-1, keepdim=True)
    weights = (logits + bias.masked_fill(blind, 0)).softmax(-1)
    return weights.masked_fill(blind, 0).to(logits.dtype)


def dense_output(weights: Tensor, v: Tensor) -> Tensor:
    """The weighted values of `dense_weights`, averaged over heads."""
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
        weights = dense_weights(q[rows], k[rows], bias)
        weights = _random.dropout(weights, dropout, seed, slot[..., None], slot[..., None, :])
        out[rows] = dense_output(weights, v[rows]).to(out.dtype)
    return out


def _launch(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    offsets: Tensor,
    key_bias: Tensor | None,
    seed: Tensor | None,
    dropout: float,
    *buffers: Tensor | None,
) -> None:
    q, k, v = _apart(q, k, v)
    rows, factors, heads, width = q.shape
    # Slices of one packed tensor are read in place.
    strides = q.stride()
    if not (strides == k.stride() == v.stride() and strides[1:] == (heads * width, width, 1)):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    ids = dense(key_bias, torch.float32), dense(offsets, torch.int64), seed, dropout
    sizes = offsets.shape[0] - 1, rows, factors, heads, width, q.stride(0)
    backend(q).launch("attention", q, q, k, v, *ids, *sizes, *buffers)


def _output(q: Tensor, *_: Any) -> Tensor:
    return empty(q, (q.shape[0], q.shape[-3], q.shape[-1]))


def _forward(q: Tensor, *args: Any) -> Tensor:
    out = _output(q)
    _launch(q, *args, None, out, None)
    return out


def _gradients(grad: Tensor, q: Tensor, *_: Any) -> Tensor:
    return empty(q, (q.shape[0], 3, *q.shape[-3:]))


def _backward(grad: Tensor, q: Tensor, *args: Any) -> Tensor:
    grads, shape = _gradients(grad, q), (q.shape[0], *q.shape[-3:-1], 3)
    softmaxes = q.new_empty(shape, dtype=torch.float32) if backend(q).gpu else None
    _launch(q, *args, dense(grad, q.dtype), grads, softmaxes)
    return grads


def _differentiate(grad: Tensor, inputs: list, _: list) -> tuple:
    grads = _backward_op(grad, *inputs)
    return (grads,) if inputs[1] is None else grads.unbind(1)


_ARGS = "Tensor q, Tensor? k, Tensor? v, Tensor offsets, Tensor? key_bias, Tensor? seed, float rate"
_forward_op = define(f"factor_attention({_ARGS}) -> Tensor", _forward, _output)
_backward_op = define(
    f"factor_attention_backward(Tensor grad, {_ARGS}) -> Tensor", _backward, _gradients
)
_op = differentiable(_forward_op, _differentiate)
