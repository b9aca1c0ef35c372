"""`history_bag` in plain PyTorch."""

import torch
from torch import Tensor

from .. import random
from ..ragged import list_entries


def reference(
    table: Tensor,
    items: Tensor,
    offsets: Tensor,
    rows: Tensor,
    *,
    sources: Tensor | None = None,
    hidden: Tensor | None = None,
    dropout: float = 0.0,
    seed: Tensor | None = None,
) -> Tensor:
    """`history_bag` in plain PyTorch."""
    row, entry, _ = list_entries(items, offsets, rows, len(table))
    if sources is not None and hidden is not None:
        shown = (hidden[row] < 0) | (sources[entry] != hidden[row])
        row, entry = row[shown], entry[shown]
    sizes = row.bincount(minlength=len(rows))
    weights = random.dropout(sizes[row].to(table.dtype).rsqrt(), dropout, seed, row, entry)
    return torch.nn.functional.embedding_bag(
        items[entry].long(), table, sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=weights
    )
