"""Attention on nested tensors, by way of packed rows or a padded batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..ops.attention import vendor


@dataclass(frozen=True)
class NestedAttention:
    """A layer's two ways to attend. Both take a query, a key and a value first."""

    packed: Callable[..., Tensor]  # also takes `offsets` and `key_offsets`
    padded: Callable[..., Tensor]  # also takes `key_padding`; the batch comes first
    dropout: float

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if not all(t.is_nested and t.layout == query.layout for t in (query, key, value)):
            raise ValueError("query, key and value must all be nested, in one layout, or none")
        if query.layout == torch.jagged:
            return self._jagged(query, key, value)
        return torch.nested.as_nested_tensor(self._strided(query, key, value))

    def _jagged(self, query: Any, key: Any, value: Any) -> Tensor:
        if any(t.lengths() is not None for t in (query, key, value)):
            raise ValueError("nested input must have no gaps; call contiguous() on it")
        offsets, key_offsets = query.offsets(), key.offsets()
        if value.offsets() is not key_offsets and not value.offsets().equal(key_offsets):
            raise ValueError("key and value must share their lengths")
        q = query.values()
        k, v = (q if t is query else t.values() for t in (key, value))
        out = self.packed(q, k, v, offsets=offsets, key_offsets=key_offsets)
        return torch.nested.nested_tensor_from_jagged(out, offsets)

    def _strided(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """The host knows these lengths, so long ones can go to the vendor's kernels."""
        parts = [list(t.unbind()) for t in (query, key, value)]
        sizes, key_sizes, value_sizes = ([len(rows) for rows in one] for one in parts)
        if key_sizes != value_sizes or len(sizes) != len(key_sizes):
            raise ValueError(
                "query, key and value must share a batch size, and key and value their lengths"
            )
        device, keys = query.device, max(key_sizes)
        if vendor.takes(
            query, batch=len(sizes), queries=max(sizes), keys=keys, dropout=self.dropout
        ):
            ends = torch.tensor(key_sizes, device=device)
            out = self.padded(
                *(pad_sequence(one, batch_first=True) for one in parts),
                key_padding=torch.arange(keys, device=device) >= ends[:, None],
            )
            return [rows[:size] for rows, size in zip(out, sizes, strict=True)]
        q = torch.cat(parts[0])
        k, v = (q if t is query else torch.cat(t.unbind()) for t in (key, value))
        offsets, key_offsets = _offsets(sizes, device), _offsets(key_sizes, device)
        return list(self.packed(q, k, v, offsets=offsets, key_offsets=key_offsets).split(sizes))


def _offsets(sizes: Sequence[int], device: torch.device) -> Tensor:
    return torch.tensor([0, *sizes], device=device).cumsum(0)
