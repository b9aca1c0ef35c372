"""DAGA's disentangled self-attention, with the interface of `nn.MultiheadAttention`."""

from types import SimpleNamespace

import torch
from torch import Tensor, nn

from ..ops.attention import block_output, block_weights, packed_attention
from ..ops.checks import check_rate
from ..ops.mlp import Unused
from ..runtime import warn_slow
from .factor_mlp import FactorMLP


class FactorAttention(nn.Module):
    """DAGA's Eq. 13-16: each factor has its own Q, K and V networks, and heads are averaged.

    It is called as `nn.MultiheadAttention` is, or as `layer(x, offsets=offsets)` on packed rows,
    and returns (output, weights or None). Returned weights are averaged over the factors.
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
        *,
        num_factors: int = 8,
        batch_first: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads, num_factors) < 1:
            raise ValueError("embed_dim, num_heads and num_factors must be at least 1")
        if embed_dim % num_factors:
            raise ValueError(f"embed_dim {embed_dim} is not divisible by num_factors {num_factors}")
        check_rate("dropout", dropout)
        self.embed_dim, self.num_heads, self.num_factors = embed_dim, num_heads, num_factors
        self.dropout, self.batch_first = dropout, batch_first
        self.head_dim = width = embed_dim // num_factors
        self.qkv = FactorMLP(3 * num_factors, width, num_heads * width, device=device, dtype=dtype)

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, num_heads={self.num_heads}, num_factors={self.num_factors}"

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
        *,
        offsets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """`need_weights` is True by default, as in torch, except for packed and nested input."""
        key = query if key is None else key
        value = key if value is None else value
        own = key is query and value is query
        masked = attn_mask is not None or is_causal
        if offsets is not None or query.is_nested:
            if not own or masked or need_weights or key_padding_mask is not None:
                raise ValueError("packed or nested input takes no other key, mask or need_weights")
            return self._nested(query) if offsets is None else self.packed(query, offsets), None

        if query.dim() not in (2, 3) or key.dim() != query.dim() or key.shape != value.shape:
            shapes = ", ".join(str(list(t.shape)) for t in (query, key, value))
            raise ValueError(f"query, key and value must be all 2-D or all 3-D, not {shapes}")
        batched = query.dim() == 3
        q, k, v = (
            t[None] if not batched else t if self.batch_first else t.transpose(0, 1)
            for t in (query, key, value)
        )
        bias = None
        if key_padding_mask is not None:
            wanted = k.shape[:2] if batched else k.shape[1:2]
            bias = _additive("key_padding_mask", key_padding_mask, wanted).reshape(k.shape[:2])
        weights = None
        if own and not masked and need_weights is False:
            starts = torch.arange(len(q) + 1, device=q.device) * q.shape[1]
            flat = None if bias is None else bias.flatten()
            out = self.packed(q.flatten(0, 1), starts, flat).view(q.shape)
        else:
            warn_slow(
                "FactorAttention",
                "the kernel takes self-attention with need_weights=False and no attn_mask",
            )
            out, every = self._general(q, k, v, bias, attn_mask, is_causal)
            if need_weights is not False:
                weights = every.mean((1, 2) if average_attn_weights else 1)
        if not batched:
            return out[0], None if weights is None else weights[0]
        return out if self.batch_first else out.transpose(0, 1), weights

    def alone(self, x: Tensor) -> Tensor:
        """The output, without dropout, for rows that are each a group of one: only V matters."""
        return self._project(x, 2).mean(-2).flatten(-2)

    def _factors(self, x: Tensor) -> Tensor:
        if x.shape[-1] != self.embed_dim:
            raise ValueError(f"the input is {x.shape[-1]} wide, but embed_dim is {self.embed_dim}")
        return x.reshape(-1, self.num_factors, self.head_dim)

    def _project(self, x: Tensor, which: int) -> Tensor:
        """Q, K or V alone: [..., factors, heads, width]."""
        factors = self.num_factors
        y = self.qkv(self._factors(x), slice(which * factors, (which + 1) * factors))
        return y.view(*x.shape[:-1], factors, self.num_heads, self.head_dim)

    def packed(
        self, x: Tensor, offsets: Tensor, bias: Tensor | None = None, solo_rows: int = 0
    ) -> Tensor:
        """The output for packed rows. The first `solo_rows` must each be a group of one, and
        their Q and K are not computed."""
        if x.dim() != 2:
            raise ValueError(f"packed input must be [rows, embed_dim], not {list(x.shape)}")
        qkv = self.qkv(self._factors(x), unused=Unused(solo_rows, 2 * self.num_factors))
        qkv = qkv.view(len(x), 3, self.num_factors, self.num_heads, self.head_dim)
        rate = self.dropout if self.training else 0.0
        return packed_attention(qkv, offsets, bias, rate).flatten(1)

    def _nested(self, x: Tensor) -> Tensor:
        if x.layout == torch.jagged:
            offsets = x.offsets()  # type: ignore[attr-defined]
            return torch.nested.nested_tensor_from_jagged(self.packed(x.values(), offsets), offsets)
        parts = x.unbind()
        sizes = [len(part) for part in parts]
        out = self.packed(torch.cat(parts), torch.tensor([0, *sizes], device=x.device).cumsum(0))
        return torch.nested.as_nested_tensor(list(out.split(sizes)))

    def _general(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        bias: Tensor | None,
        mask: Tensor | None,
        causal: bool,
    ) -> tuple[Tensor, Tensor]:
        batch, pairs = len(q), (q.shape[1], k.shape[1])
        bias = None if bias is None else bias[:, None, None, None]
        if mask is None and causal:
            mask = torch.ones(pairs, dtype=torch.bool, device=q.device).triu(1)
        if mask is not None:
            leading = (batch * self.num_heads,) if mask.dim() == 3 else ()
            mask = _additive("attn_mask", mask, leading + pairs)
            mask = mask.reshape(batch, 1, self.num_heads, *pairs) if leading else mask
            bias = mask if bias is None else bias + mask
        weights = block_weights(self._project(q, 0), self._project(k, 1), bias)
        weights = nn.functional.dropout(weights, self.dropout, self.training)
        return block_output(weights, self._project(v, 2)).flatten(2), weights


def _additive(name: str, mask: Tensor, shape: tuple[int, ...]) -> Tensor:
    if mask.shape != shape:
        raise ValueError(f"{name} must be {list(shape)}, not {list(mask.shape)}")
    if mask.dtype == torch.bool:
        return torch.where(mask, -torch.inf, 0.0)
    if not mask.is_floating_point():
        raise TypeError(f"{name} must be bool or floating point, not {mask.dtype}")
    return mask
