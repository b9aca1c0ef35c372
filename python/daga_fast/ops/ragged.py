"""Packed rows and lists of items: their form for the kernels, and for the references."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..runtime.buffers import contiguous
from ..runtime.faults import Fault
from .checks import check_ids, check_offsets


class ItemLists(NamedTuple):
    """One list of item ids for each row of a batch, as the kernels read them."""

    items: Tensor  # [entries]
    offsets: Tensor | None  # [lists + 1]; None when every list is one item
    rows: Tensor | None  # the list of each row, -1 for none; None when row r has list r

    @classmethod
    def of(cls, items: Tensor, offsets: Tensor | None, rows: Tensor | None) -> "ItemLists":
        ids = torch.int64
        return cls(contiguous(items, ids), contiguous(offsets, ids), contiguous(rows, ids))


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


def group_sizes(offsets: Tensor, rows: int) -> Tensor:
    sizes = offsets.diff().long()
    if offsets[0] != 0 or offsets[-1] > rows or (sizes < 0).any():
        raise Fault.BAD_OFFSETS.error()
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
            raise Fault.BAD_ROW.error()
        starts, ends = offsets[rows.clamp(min=0)], offsets[rows + 1]
        if offsets[0] != 0 or ((starts < 0) | (ends < starts) | (ends > len(items))).any():
            raise Fault.BAD_OFFSETS.error()
        sizes = (ends - starts).long()
    row = torch.repeat_interleave(sizes)
    entry = torch.arange(len(row), device=row.device) + (starts - sizes.cumsum(0) + sizes)[row]
    if ((items[entry] < 0) | (items[entry] >= catalog)).any():
        raise Fault.BAD_ITEM.error()
    return row, entry, sizes
