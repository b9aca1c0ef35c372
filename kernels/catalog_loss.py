"""catalog_cross_entropy's forward pass, which keeps no logits."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .arguments import require
from .catalog import ENTRIES, Block, logits_tile, tile_of
from .lists import ItemLists, list_arguments, list_items, list_range
from .tiles import load_tile

PROGRAMS = 1024  # wanted for a block of logits
LOWEST = tl.constexpr(torch.finfo(torch.float32).min)


@triton.jit
def softmax_kernel(
    x: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    products: tl.tensor,
    partial: tl.tensor,
    stride: int,
    rows: int,
    items: int,
    width: int,
    slabs: int,
    first_slab: int,
    all_slabs: int,
    ROWS: tl.constexpr,
    ITEMS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A slab is every `slabs`-th tile of items. partial [rows, all_slabs, 2] takes its largest
    logit and its sum of exp(logit - largest)."""
    r, slab = tile_of(tl.program_id(0), rows, ROWS)
    top = tl.full((ROWS,), LOWEST, tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    for start in range(slab * ITEMS, items, slabs * ITEMS):
        n = start + tl.arange(0, ITEMS)
        logits = logits_tile(x, table, bias, products, r, n, stride, rows, items, width, DEPTH)
        higher = tl.maximum(top, tl.max(logits, 1))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(logits - higher[:, None]), 1)
        top = higher
    at = partial + (r * all_slabs + first_slab + slab) * 2
    tl.store(at, top, r < rows)
    tl.store(at + 1, total, r < rows)


@triton.jit
def row_logits(
    x_row: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    n: tl.tensor,
    items: int,
    width: int,
) -> tl.tensor:
    """One row against items n, which are not negative; 0 past the last item."""
    logits = tl.zeros(n.shape, tl.float32)
    for column in range(0, width, 64):
        d = column + tl.arange(0, 64)
        own = tl.load(x_row + d, d < width, other=0.0).to(tl.float32)
        vectors = load_tile(table, n, d, width, items, width).to(x_row.dtype.element_ty)
        logits += tl.sum(vectors.to(tl.float32) * own[None, :], 1)
    if bias is not None:
        logits += tl.load(bias + n, n < items, other=0.0)
    return logits


@triton.jit
def loss_kernel(
    x: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    partial: tl.tensor,
    softmax: tl.tensor,
    losses: tl.tensor,
    ids: tl.tensor,
    offsets: tl.tensor,
    selected: tl.tensor,
    count: int,
    entries: int,
    catalog: int,
    fault: tl.tensor,
    rows: int,
    width: int,
    slabs: int,
    ENTRIES: tl.constexpr,
) -> None:
    """One row: joins its slabs and takes off its targets' mean logit."""
    row = tl.program_id(0).to(tl.int64)
    top, total = tl.full((), LOWEST, tl.float32), tl.full((), 0.0, tl.float32)
    for first in range(0, slabs, ENTRIES):
        s = first + tl.arange(0, ENTRIES)
        tops = tl.load(partial + (row * slabs + s) * 2, s < slabs, other=LOWEST)
        sums = tl.load(partial + (row * slabs + s) * 2 + 1, s < slabs, other=0.0)
        higher = tl.maximum(top, tl.max(tops, 0))
        total = total * tl.exp(top - higher) + tl.sum(sums * tl.exp(tops - higher), 0)
        top = higher
    begin, end = list_range(row, offsets, selected, count, entries, fault)
    hits = tl.zeros((ENTRIES,), tl.float32)
    for start in range(begin, end, ENTRIES):
        item = list_items(ids, start + tl.arange(0, ENTRIES), end, catalog, fault)
        hits += row_logits(x + row * width, table, bias, item, catalog, width)
    loss = top - tl.sum(hits, 0) / tl.maximum(end - begin, 1) + tl.log(total)
    tl.store(losses + row, tl.where(end > begin, loss, 0.0))
    tl.store(softmax + row, top)
    # An infinite sum gives a row with no targets no gradient.
    tl.store(softmax + rows + row, tl.where(end > begin, total, float("inf")))


def forward(
    *,
    x: Tensor,
    table: Tensor,
    bias: Tensor | None,
    targets: ItemLists,
    fault: Tensor,
    softmax: Tensor,
    losses: Tensor,
) -> None:
    whole, (rows, width) = Block.checked(x, table, bias), x.shape
    lists = list_arguments(targets, x, len(table), fault)
    require(x, torch.float32, (2, rows), softmax=softmax)
    require(x, torch.float32, (rows,), losses=losses)
    if rows == 0:
        return
    runs = whole.split(x.itemsize) if x.dtype == torch.float32 else [[whole]]
    first, blocks = runs[0][0], len(runs[0])
    slabs = min(first.item_tiles, triton.cdiv(PROGRAMS, first.row_tiles))  # of each block
    all_slabs = slabs * blocks
    partial = x.new_empty((rows, all_slabs, 2), dtype=torch.float32)
    for run in runs:
        for i, block in enumerate(run):
            softmax_kernel[(block.row_tiles * slabs,)](
                **block.tile_arguments(),
                partial=partial[block.rows],
                slabs=slabs,
                first_slab=i * slabs,
                all_slabs=all_slabs,
            )
    loss_kernel[(rows,)](
        x=x,
        table=table,
        bias=bias,
        partial=partial,
        softmax=softmax,
        losses=losses,
        **lists,
        rows=rows,
        width=width,
        slabs=all_slabs,
        ENTRIES=ENTRIES,
        num_warps=8,
    )
