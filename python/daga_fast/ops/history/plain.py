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
    sparse: bool = False,
) -> Tensor:
    """`history_bag` in plain PyTorch."""
    row, entry = shown_entries(items, offsets, rows, sources, hidden, len(table))
    sizes = row.bincount(minlength=len(rows))
    weights = random.dropout(sizes[row].to(table.dtype).rsqrt(), dropout, seed, row, entry)
    return torch.nn.functional.embedding_bag(
        items[entry].long(),
        table,
        sizes.cumsum(0) - sizes,
        mode="sum",
        sparse=sparse,
        per_sample_weights=weights,
    )


def shown_entries(
    items: Tensor,
    offsets: Tensor | None,
    rows: Tensor | None,
    sources: Tensor | None,
    hidden: Tensor | None,
    catalog: int,
) -> tuple[Tensor, Tensor]:
    """The row and the place in `items` of each entry that is not hidden from its row."""
    row, entry, _ = list_entries(items, offsets, rows, catalog)
    if sources is None or hidden is None:
        return row, entry
    shown = (hidden[row] < 0) | (sources[entry] != hidden[row])
    return row[shown], entry[shown]
