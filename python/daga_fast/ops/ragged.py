"""Packed rows and lists of items: their form for the kernels, and for the references."""

import torch
from torch import Tensor

from ..runtime.backends import raise_fault
from ..runtime.registry import check_ids, check_offsets, dense


def check_lists(
    name: str, items: Tensor, offsets: Tensor | None, rows: Tensor | None, like: Tensor, size: int
) -> None:
    """One list for each of `size` rows."""
    check_ids(name, items, like, "entries")
    check_ids("rows", rows, like, size)
    if offsets is not None:
        check_offsets(offsets, like)
    count = items.shape[0] if offsets is None else offsets.shape[0] - 1
    if rows is None and count != size:
        raise ValueError(f"{name} holds {count} lists for {size} rows")


def kernel_lists(
    items: Tensor | None, offsets: Tensor | None, rows: Tensor | None, catalog: int
) -> tuple:
    """The fields of ItemLists in csrc/shared/ragged.h."""
    if items is None:
        return None, None, None, -1, 0, catalog
    count = items.shape[0] if offsets is None else offsets.shape[0] - 1
    ids = (dense(t, torch.int64) for t in (items, offsets, rows))
    return *ids, count, items.shape[0], catalog


def group_sizes(offsets: Tensor, rows: int) -> Tensor:
    sizes = offsets.diff().long()
    if offsets[0] != 0 or offsets[-1] > rows or (sizes < 0).any():
        raise_fault(1)
    return sizes


def list_entries(
    items: Tensor, offsets: Tensor | None, rows: Tensor | None, catalog: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The row and the place in `items` of every listed item, and each row's count."""
    if offsets is None:
        offsets = torch.arange(len(items) + 1, device=items.device)
    if rows is None:
        sizes, starts = group_sizes(offsets, len(items)), offsets[:-1]
    else:  # like the kernels, this reads the selected lists alone
        if ((rows < -1) | (rows >= len(offsets) - 1)).any():
            raise_fault(2)
        starts, ends = offsets[rows.clamp(min=0)], offsets[rows + 1]
        if offsets[0] != 0 or ((starts < 0) | (ends < starts) | (ends > len(items))).any():
            raise_fault(1)
        sizes = (ends - starts).long()
    row = torch.repeat_interleave(sizes)
    entry = torch.arange(len(row), device=row.device) + (starts - sizes.cumsum(0) + sizes)[row]
    if ((items[entry] < 0) | (items[entry] >= catalog)).any():
        raise_fault(3)
    return row, entry, sizes
