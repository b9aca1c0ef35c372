"""Checked lists of items, one for each row. See ItemLists in csrc/shared/ragged.h."""

from typing import Protocol

import torch
import triton
import triton.language as tl
from torch import Tensor

from .arguments import require

BAD_OFFSETS, BAD_ROW, BAD_ITEM, NAN_SCORE = (tl.constexpr(code) for code in range(1, 5))


class ItemLists(Protocol):
    @property
    def items(self) -> Tensor: ...
    @property
    def offsets(self) -> Tensor | None: ...
    @property
    def rows(self) -> Tensor | None: ...


def list_arguments(lists: ItemLists, x: Tensor, catalog: int, fault: Tensor) -> dict[str, object]:
    """By the names that the kernels give them."""
    require(x, torch.int64, None, items=lists.items, offsets=lists.offsets)
    require(x, torch.int64, (len(x),), rows=lists.rows)
    require(x, torch.int32, (1,), fault=fault)
    return {
        "ids": lists.items,
        "offsets": lists.offsets,
        "selected": lists.rows,
        "count": len(lists.items) if lists.offsets is None else len(lists.offsets) - 1,
        "entries": len(lists.items),
        "catalog": catalog,
        "fault": fault,
    }


@triton.jit
def list_range(
    row: tl.tensor,
    offsets: tl.tensor,
    selected: tl.tensor,
    count: int,
    entries: int,
    fault: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """The entries of a row's list; none if it is bad."""
    which = row.to(tl.int64)
    if selected is not None:
        which = tl.load(selected + row)
    tl.store(fault, BAD_ROW, (which < -1) | (which >= count))
    listed = (which >= 0) & (which < count)
    begin, end = which, which + 1
    if offsets is not None:
        begin = tl.load(offsets + which, listed, other=0)
        end = tl.load(offsets + which + 1, listed, other=0)
    sound = (begin >= 0) & (begin <= end) & (end <= entries) & ((which > 0) | (begin == 0))
    tl.store(fault, BAD_OFFSETS, listed & ~sound)
    return tl.where(listed & sound, begin, 0), tl.where(listed & sound, end, 0)


@triton.jit
def list_items(
    ids: tl.tensor, e: tl.tensor, end: tl.tensor, catalog: int, fault: tl.tensor
) -> tl.tensor:
    """The items at entries e; `catalog` past the end and for a bad id."""
    item = tl.load(ids + e, e < end, other=0)
    bad = (item < 0) | (item >= catalog)
    tl.store(fault, BAD_ITEM, tl.max(bad.to(tl.int32), 0) > 0)
    return tl.where((e < end) & ~bad, item, catalog)
