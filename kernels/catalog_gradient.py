"""catalog_cross_entropy's backward pass.

It computes the logits again, a block at a time, and stores their gradient: (softmax - the targets'
shares) * grad. The other gradients are products with that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import table_gradient
from .arguments import require
from .catalog import ENTRIES, Block, logits_tile, tile_of
from .catalog_loss import row_logits
from .lists import ItemLists, list_arguments, list_items, list_range
from .tiles import load_tile, store_tile

LIST_PARTS = 4  # programs that share one row's targets


@triton.jit
def softmax_gradient_kernel(
    x: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    products: tl.tensor,
    tops: tl.tensor,
    sums: tl.tensor,
    grad: tl.tensor,
    dlogits: tl.tensor,
    narrowed: tl.tensor,
    stride: int,
    rows: int,
    items: int,
    width: int,
    ROWS: tl.constexpr,
    ITEMS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """dlogits [rows, stride] = softmax * grad, and narrowed [stride, width] = the table in x's
    dtype. Both are zero past the last item."""
    r, tile = tile_of(tl.program_id(0), rows, ROWS)
    n = tile * ITEMS + tl.arange(0, ITEMS)
    logits = logits_tile(x, table, bias, products, r, n, stride, rows, items, width, DEPTH)
    top = tl.load(tops + r, r < rows, other=float("inf"))
    scale = tl.load(grad + r, r < rows, other=0.0) / tl.load(sums + r, r < rows, other=1.0)
    store_tile(dlogits, r, n, stride, rows, stride, tl.exp(logits - top[:, None]) * scale[:, None])
    if narrowed is not None:
        row_tiles = tl.cdiv(rows, ROWS)  # which share out the columns
        for start in range(tl.program_id(0) % row_tiles * DEPTH, width, row_tiles * DEPTH):
            d = start + tl.arange(0, DEPTH)
            vectors = load_tile(table, n, d, width, items, width)
            store_tile(narrowed, n, d, width, stride, width, vectors)


@triton.jit
def _rises(ids: tl.tensor, begin: tl.tensor, end: tl.tensor) -> tl.tensor:
    """Whether each id is above the one before, so that none is repeated."""
    falls = tl.zeros((1024,), tl.int32)
    for start in range(begin + 1, end, 1024):
        e = start + tl.arange(0, 1024)
        falls |= (tl.load(ids + e, e < end, other=1) <= tl.load(ids + e - 1, e < end, other=0)).to(
            tl.int32
        )
    return tl.max(falls, 0) == 0


@triton.jit
def targets_kernel(
    x: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    tops: tl.tensor,
    sums: tl.tensor,
    grad: tl.tensor,
    dlogits: tl.tensor,
    stride: int,
    first_row: int,
    first_item: int,
    items: int,
    width: int,
    ids: tl.tensor,
    offsets: tl.tensor,
    selected: tl.tensor,
    count: int,
    entries: int,
    catalog: int,
    fault: tl.tensor,
    PARTS: tl.constexpr,
    ENTRIES: tl.constexpr,
) -> None:
    """Takes each target's share of grad off its place in `dlogits`.

    In float32, repeats of a target add equal amounts, so their order changes nothing. In 16 bits
    the stored probability is too coarse to subtract from, as it may nearly equal the share. The
    difference is then taken anew in float32, and each repeat stores the same number.
    """
    row, part = tl.program_id(0).to(tl.int64), tl.program_id(1)
    begin, end = list_range(first_row + row, offsets, selected, count, entries, fault)
    scale, size = tl.load(grad + row), tl.maximum(end - begin, 1).to(tl.float32)
    narrow: tl.constexpr = dlogits.dtype.element_ty != tl.float32
    if narrow:
        unique = _rises(ids, begin, tl.where(begin + part * ENTRIES < end, end, begin))
    for start in range(begin + part * ENTRIES, end, PARTS * ENTRIES):
        item = list_items(ids, start + tl.arange(0, ENTRIES), end, catalog, fault)
        inside = (item >= first_item) & (item < first_item + items)
        n = tl.where(inside, item - first_item, items)
        if narrow:
            repeats = tl.zeros((ENTRIES,), tl.int32)
            for other in range(begin, tl.where(unique, begin, end), 32):
                e = other + tl.arange(0, 32)
                same = item[:, None] == tl.load(ids + e, e < end, other=-1)[None, :]
                repeats += tl.sum(same.to(tl.int32), 1)
            logits = row_logits(x + row * width, table, bias, n, items, width)
            chance = tl.exp(tl.minimum(logits - tl.load(tops + row), 0.0)) / tl.load(sums + row)
            difference = (chance - tl.maximum(repeats, 1).to(tl.float32) / size) * scale
            tl.store(dlogits + row * stride + n, difference.to(dlogits.dtype.element_ty), inside)
        else:
            shares = tl.zeros((ENTRIES,), tl.float32) - scale / size
            tl.atomic_add(dlogits + row * stride + n, shares, inside, sem="relaxed")


class LogitGradient(NamedTuple):
    """Of one block."""

    block: Block
    dlogits: Tensor  # [rows, stride]
    vectors: Tensor  # [items or stride, width]: the block's table, in x's dtype

    def by_x(self) -> Tensor:
        dx = self.block.x.new_empty(self.block.x.shape)  # with `out`, autocast leaves it alone
        return torch.mm(self.dlogits[:, : len(self.vectors)], self.vectors, out=dx)

    def store_by_table(self, *, dtable: Tensor, dbias: Tensor) -> None:
        """Into the whole table's gradients. Blocks after the first run of rows add to them."""
        x, adds = self.block.x, self.block.first_row > 0
        dtable, dbias = dtable[self.block.items], dbias[self.block.items]
        if x.dtype != torch.float32:
            table_gradient.store(dlogits=self.dlogits, x=x, dtable=dtable, dbias=dbias, adds=adds)
            return
        dlogits = self.dlogits[:, : len(dtable)]
        dtable.addmm_(dlogits.T, x, beta=int(adds))
        if adds:
            dbias.add_(dlogits.sum(0))
        else:
            torch.sum(dlogits, 0, out=dbias)


def logit_gradients(
    *,
    x: Tensor,
    table: Tensor,
    bias: Tensor | None,
    targets: ItemLists,
    fault: Tensor,
    softmax: Tensor,
    grad: Tensor,
) -> Iterator[LogitGradient]:
    """For each block in turn."""
    whole = Block.checked(x, table, bias)
    lists = list_arguments(targets, x, len(table), fault)
    require(x, torch.float32, (2, len(x)), softmax=softmax)
    require(x, torch.float32, (len(x),), grad=grad)
    width = x.shape[1]
    for run in whole.split(x.itemsize):
        for block in run:
            tops, sums = softmax[:, block.rows]
            dlogits = x.new_empty((len(block.x), block.stride))
            narrowed = None if table.dtype == x.dtype else x.new_empty((block.stride, width))
            by_row = {"tops": tops, "sums": sums, "grad": grad[block.rows], "dlogits": dlogits}
            softmax_gradient_kernel[(block.row_tiles * block.item_tiles,)](
                **block.tile_arguments(), **by_row, narrowed=narrowed
            )
            targets_kernel[(len(block.x), LIST_PARTS)](
                x=block.x,
                table=block.table,
                bias=block.bias,
                **by_row,
                stride=block.stride,
                first_row=block.first_row,
                first_item=block.first_item,
                items=len(block.table),
                width=width,
                **lists,
                PARTS=LIST_PARTS,
                ENTRIES=ENTRIES,
                num_warps=8,
            )
            yield LogitGradient(block, dlogits, block.table if narrowed is None else narrowed)
