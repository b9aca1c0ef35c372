"""DAGA's disentangled self-attention, with the interface of `nn.MultiheadAttention`."""

from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..ops.attention import batch_attention, factor_attention, packed_attention
from ..ops.autocast import autocast_dtype
from ..ops.checks import check_rate
from ..ops.mlp import Unused
from .factor_mlp import FactorMLP
from .nested import NestedAttention

PAPER_FACTORS = 8


class _Role(NamedTuple):
    """Of an input: its argument, the setting that gives its width, and its own MLPs' name."""

    argument: str
    width: str
    mlp: str


_QUERY = _Role("query", "embed_dim", "q")
_KEY = _Role("key", "kdim", "k")
_VALUE = _Role("value", "vdim", "v")
_ROLES = _QUERY, _KEY, _VALUE


class FactorAttention(nn.Module):
    """DAGA's Eq. 13-16: each factor has its own Q, K and V networks, and heads are averaged.

    It is made and called as `nn.MultiheadAttention` is, or called as `layer(x, offsets=offsets)` on
    packed rows, and returns (output, weights or None). Returned weights are averaged over the
    factors. By default `num_factors` is the largest number up to 8 that divides the widths.
    """

    # torch's Transformer classes read these to choose their fast path, which would skip `forward`.
    _qkv_same_embed_dim = False
    in_proj_weight = in_proj_bias = torch.empty(0)
    out_proj = SimpleNamespace(weight=in_proj_weight, bias=in_proj_bias)

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        num_factors: int | None = None,
    ) -> None:
        super().__init__()
        for name, given in {"add_bias_kv": add_bias_kv, "add_zero_attn": add_zero_attn}.items():
            if given:
                raise ValueError(
                    f"FactorAttention has no {name}: its equations have no key beside the input's. "
                    "Append a row to key and value instead"
                )
        check_rate("dropout", dropout)
        if num_heads < 1:
            raise ValueError(f"num_heads must be at least 1, not {num_heads}")
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.dropout, self.batch_first = dropout, batch_first
        widths = {role.width: getattr(self, role.width) for role in _ROLES}
        self.num_factors = factors = _count_factors(widths, num_factors)
        self.head_dim = embed_dim // factors

        out = num_heads * self.head_dim
        options: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        if self._one_width():
            self.qkv = FactorMLP(3 * factors, self.head_dim, out, **options)
        else:
            for role in _ROLES:
                width = widths[role.width] // factors
                self.add_module(role.mlp, FactorMLP(factors, width, out, **options))

    def extra_repr(self) -> str:
        text = f"{self.embed_dim}, num_heads={self.num_heads}, num_factors={self.num_factors}"
        return text if self._one_width() else f"{text}, kdim={self.kdim}, vdim={self.vdim}"

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        need_weights: bool | None = None,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
        offsets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """`need_weights` is True by default, as in torch, except for packed and nested input.
        `is_causal` needs no `attn_mask`; where there is one, the mask decides."""
        key = query if key is None else key
        value = key if value is None else value
        if offsets is not None or query.is_nested or key.is_nested or value.is_nested:
            if attn_mask is not None or key_padding_mask is not None or need_weights:
                raise ValueError("packed or nested input takes no mask or need_weights")
            packed = partial(self._packed, causal=bool(is_causal))
            if offsets is not None:
                return packed(query, key, value, offsets=offsets), None
            padded = partial(self._padded, causal=bool(is_causal))
            return NestedAttention(packed, padded, self._rate())(query, key, value), None

        if query.dim() not in (2, 3) or not query.dim() == key.dim() == value.dim():
            raise ValueError(
                f"query, key and value must be all 2-D or all 3-D, not {_shapes(query, key, value)}"
            )
        batched = query.dim() == 3
        q, k, v = (
            t[None] if not batched else t if self.batch_first else t.transpose(0, 1)
            for t in (query, key, value)
        )
        if q.shape[0] != k.shape[0] or k.shape[:2] != v.shape[:2]:
            raise ValueError(
                "query, key and value must share a batch size, and key and value a length, "
                f"not {_shapes(query, key, value)}"
            )
        (batch, queries, _), keys = q.shape, k.shape[1]
        if key_padding_mask is not None:
            shape = (batch, keys) if batched else (keys,)
            _check_mask("key_padding_mask", key_padding_mask, shape, query)
            key_padding_mask = key_padding_mask if batched else key_padding_mask[None]
        if attn_mask is not None:
            each = (batch * self.num_heads,) if attn_mask.dim() == 3 else ()
            _check_mask("attn_mask", attn_mask, (*each, queries, keys), query)
            attn_mask = (
                attn_mask.unflatten(0, (batch, self.num_heads)) if each else attn_mask[None, None]
            )
        weight_heads = 1 if average_attn_weights else self.num_heads
        one_input = key is query and value is query and self._one_width()
        out, weights = batch_attention(
            *([self._project_all(q)] if one_input else self._project_each(q, k, v)),
            key_bias=key_padding_mask,
            mask=attn_mask,
            causal=bool(is_causal) and attn_mask is None,
            dropout=self._rate(),
            weight_heads=weight_heads if need_weights is None or need_weights else 0,
        )
        out = out.flatten(2)
        if weights is not None and average_attn_weights:
            weights = weights.squeeze(1)
        if not batched:
            return out.squeeze(0), None if weights is None else weights.squeeze(0)
        return out if self.batch_first else out.transpose(0, 1).contiguous(), weights

    def alone(self, x: Tensor) -> Tensor:
        """The output, without dropout, for rows that are each a group of one: only V matters."""
        return self._project(x, _VALUE).mean(-2).flatten(-2)

    def packed(
        self, x: Tensor, offsets: Tensor, bias: Tensor | None = None, solo_rows: int = 0
    ) -> Tensor:
        """Self-attention on packed rows. The first `solo_rows` must each be a group of one, and
        their Q and K are not computed."""
        _check_packed(x)
        qkv = self._project_all(x, solo_rows)
        return packed_attention(qkv, offsets, bias, self._rate()).flatten(1)

    def _one_width(self) -> bool:
        return self.embed_dim == self.kdim == self.vdim

    def _rate(self) -> float:
        return self.dropout if self.training else 0.0

    def _factors(self, x: Tensor, role: _Role) -> Tensor:
        if x.shape[-1] != (width := getattr(self, role.width)):
            raise ValueError(f"{role.argument} is {x.shape[-1]} wide, but {role.width} is {width}")
        return x.reshape(-1, self.num_factors, width // self.num_factors)

    def _project(self, x: Tensor, role: _Role) -> Tensor:
        """Q, K or V alone: [..., factors, heads, width]."""
        factors, first = self.num_factors, _ROLES.index(role) * self.num_factors
        if self._one_width():
            y = self.qkv(self._factors(x, role), slice(first, first + factors))
        else:
            y = getattr(self, role.mlp)(self._factors(x, role))
        return y.view(*x.shape[:-1], factors, self.num_heads, self.head_dim)

    def _project_each(self, *inputs: Tensor) -> list[Tensor]:
        if len({autocast_dtype(x) for x in inputs}) > 1:
            dtypes = ", ".join(str(x.dtype) for x in inputs)
            raise TypeError(f"query, key and value must share a dtype, not {dtypes}")
        return [self._project(x, role) for x, role in zip(inputs, _ROLES, strict=True)]

    def _project_all(self, x: Tensor, solo_rows: int = 0) -> Tensor:
        """Q, K and V in one call: [..., 3, factors, heads, width]."""
        if not self._one_width():
            raise ValueError("self-attention needs kdim and vdim to equal embed_dim")
        qkv = self.qkv(self._factors(x, _QUERY), unused=Unused(solo_rows, 2 * self.num_factors))
        return qkv.view(*x.shape[:-1], 3, self.num_factors, self.num_heads, self.head_dim)

    def _packed(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        offsets: Tensor,
        key_offsets: Tensor | None = None,
        causal: bool,
    ) -> Tensor:
        _check_packed(query, key, value)
        if key is query and value is query:
            qkv = self._project_all(query)
            return packed_attention(qkv, offsets, None, self._rate(), causal=causal).flatten(1)
        q, k, v = self._project_each(query, key, value)
        return factor_attention(
            q, k, v, offsets, key_offsets=key_offsets, causal=causal, dropout=self._rate()
        ).flatten(1)

    def _padded(self, *inputs: Tensor, key_padding: Tensor, causal: bool) -> Tensor:
        out, _ = batch_attention(
            *self._project_each(*inputs), key_bias=key_padding, causal=causal, dropout=self._rate()
        )
        return out.flatten(2)


def _count_factors(widths: dict[str, int], wanted: int | None) -> int:
    for name, size in {**widths, "num_factors": wanted}.items():
        if size is not None and size < 1:
            raise ValueError(f"{name} must be at least 1, not {size}")
    if wanted is None:
        counts = range(1, PAPER_FACTORS + 1)
        return max(n for n in counts if all(width % n == 0 for width in widths.values()))
    for name, width in widths.items():
        if width % wanted:
            raise ValueError(f"{name} {width} is not divisible by num_factors {wanted}")
    return wanted


def _shapes(*tensors: Tensor) -> str:
    return ", ".join(str(list(t.shape)) for t in tensors)


def _check_packed(*tensors: Tensor) -> None:
    for x in tensors:
        if x.is_nested:
            raise ValueError("nested input takes no offsets")
        if x.dim() != 2:
            raise ValueError(f"packed input must be [rows, embed_dim], not {list(x.shape)}")


def _check_mask(name: str, mask: Tensor, shape: tuple[int, ...], query: Tensor) -> None:
    if mask.shape != shape:
        raise ValueError(f"{name} must be {list(shape)}, not {list(mask.shape)}")
    if mask.dtype != torch.bool and not mask.is_floating_point():
        raise TypeError(f"{name} must be bool or floating point, not {mask.dtype}")
    if mask.device != query.device:
        raise ValueError(f"{name} is on {mask.device}, the query on {query.device}")
