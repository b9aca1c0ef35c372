"""catalog_cross_entropy. The forward pass stores no logits; the backward pass recomputes them, a
block at a time, and leaves the two products with that block to torch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .catalog import (
    DEPTH,
    ENTRIES,
    ITEMS,
    chunks,
    list_items,
    list_range,
    logits_tile,
    row_tile,
    tile_of,
)
from .tiles import load_tile, padded, store_tile

LOWEST = tl.constexpr(torch.finfo(torch.float32).min)


@triton.jit
def softmax_kernel(
    x: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    partial: tl.tensor,
    rows: int,
    items: int,
    width: int,
    slabs: int,
    ROWS: tl.constexpr,
    ITEMS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """partial [rows, slabs, 2]: the largest logit and the sum of exp(logit - largest)."""
    r, slab = tile_of(tl.program_id(0), rows, ROWS)
    top = tl.full((ROWS,), LOWEST, tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    for start in range(slab * ITEMS, items, slabs * ITEMS):
        n = start + tl.arange(0, ITEMS)
        logits = logits_tile(x, table, bias, r, n, rows, items, width, DEPTH)
        higher = tl.maximum(top, tl.max(logits, 1))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(logits - higher[:, None]), 1)
        top = higher
    tl.store(partial + (r * slabs + slab) * 2, top, r < rows)
    tl.store(partial + (r * slabs + slab) * 2 + 1, total, r < rows)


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
    items: int,
    fault: tl.tensor,
    rows: int,
    width: int,
    slabs: int,
    SLABS: tl.constexpr,
    ENTRIES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """One row: joins its slabs and takes off its targets' mean logit."""
    row = tl.program_id(0).to(tl.int64)
    s = tl.arange(0, SLABS)
    tops = tl.load(partial + (row * slabs + s) * 2, s < slabs, other=LOWEST)
    sums = tl.load(partial + (row * slabs + s) * 2 + 1, s < slabs, other=0.0)
    top = tl.max(tops, 0)
    total = tl.sum(sums * tl.exp(tops - top), 0)
    begin, end = list_range(row, offsets, selected, count, entries, fault)
    hits = tl.zeros((ENTRIES,), tl.float32)
    for start in range(begin, end, ENTRIES):
        item = list_items(ids, start + tl.arange(0, ENTRIES), end, items, fault)
        for column in range(0, width, DEPTH):
            d = column + tl.arange(0, DEPTH)
            own = tl.load(x + row * width + d, d < width, other=0.0).to(tl.float32)
            vectors = load_tile(table, item, d, width, items, width).to(x.dtype.element_ty)
            hits += tl.sum(vectors.to(tl.float32) * own[None, :], 1)
        if bias is not None:
            hits += tl.load(bias + item, item < items, other=0.0)
    loss = top - tl.sum(hits, 0) / tl.maximum(end - begin, 1) + tl.log(total)
    tl.store(losses + row, tl.where(end > begin, loss, 0.0))
    tl.store(softmax + row, top)
    # An infinite sum gives a row with no targets no gradient.
    tl.store(softmax + rows + row, tl.where(end > begin, total, float("inf")))


@triton.jit
def gradient_kernel(
    x: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    tops: tl.tensor,
    sums: tl.tensor,
    grad: tl.tensor,
    out: tl.tensor,
    stride: int,
    rows: int,
    items: int,
    width: int,
    ROWS: tl.constexpr,
    ITEMS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """out = softmax * grad"""
    r, tile = tile_of(tl.program_id(0), rows, ROWS)
    n = tile * ITEMS + tl.arange(0, ITEMS)
    logits = logits_tile(x, table, bias, r, n, rows, items, width, DEPTH)
    top = tl.load(tops + r, r < rows, other=float("inf"))
    scale = tl.load(grad + r, r < rows, other=0.0) / tl.load(sums + r, r < rows, other=1.0)
    store_tile(out, r, n, stride, rows, items, tl.exp(logits - top[:, None]) * scale[:, None])


@triton.jit
def targets_kernel(
    grad: tl.tensor,
    out: tl.tensor,
    stride: int,
    first_row: int,
    first_item: int,
    block_items: int,
    ids: tl.tensor,
    offsets: tl.tensor,
    selected: tl.tensor,
    count: int,
    entries: int,
    items: int,
    fault: tl.tensor,
    ENTRIES: tl.constexpr,
) -> None:
    """Takes each target's share of grad off its place in `out`. Repeats of a target add equal
    amounts, so their order changes nothing."""
    row = tl.program_id(0).to(tl.int64)
    begin, end = list_range(first_row + row, offsets, selected, count, entries, fault)
    share = -tl.load(grad + row) / tl.maximum(end - begin, 1)
    shares = (tl.zeros((ENTRIES,), tl.float32) + share).to(out.dtype.element_ty)
    for start in range(begin, end, ENTRIES):
        n = list_items(ids, start + tl.arange(0, ENTRIES), end, items, fault) - first_item
        tl.atomic_add(out + row * stride + n, shares, (n >= 0) & (n < block_items), sem="relaxed")


def forward(
    x: Tensor,
    table: Tensor,
    bias: Tensor | None,
    lists: tuple,
    fault: Tensor,
    softmax: Tensor,
    losses: Tensor,
) -> None:
    (rows, width), items = x.shape, len(table)
    height = row_tile(rows)
    blocks = triton.cdiv(rows, height)
    slabs = min(triton.cdiv(items, ITEMS), triton.cdiv(1024, blocks))
    partial = x.new_empty((rows, slabs, 2), dtype=torch.float32)
    softmax_kernel[(blocks * slabs,)](
        x, table, bias, partial, rows, items, width, slabs, height, ITEMS, DEPTH
    )
    sizes = rows, width, slabs, padded(slabs), ENTRIES, 2 * DEPTH
    loss_kernel[(rows,)](x, table, bias, partial, softmax, losses, *lists, fault, *sizes)


def backward(
    x: Tensor,
    table: Tensor,
    bias: Tensor | None,
    lists: tuple,
    fault: Tensor,
    softmax: Tensor,
    grad: Tensor,
    grads: tuple[Tensor, Tensor, Tensor],
) -> None:
    dx, dtable, dbias = grads
    (rows, width), items = x.shape, len(table)
    height, length = chunks(rows, items, x.element_size())
    stride = triton.cdiv(length, 16) * 16  # aligned rows, for tensor cores
    scratch = x.new_empty((height, stride))
    dx_sum = torch.empty_like(x, dtype=torch.float32)

    def gather(into: Tensor, part: Tensor, first: bool) -> None:
        into.copy_(part) if first else into.add_(part)

    for item in range(0, items, length):
        across = slice(item, item + length)
        vectors = table[across].to(x.dtype)
        biases = None if bias is None else bias[across]
        for row in range(0, rows, height):
            down = slice(row, row + height)
            block = scratch[: len(x[down]), : len(vectors)]
            tile = row_tile(len(block))
            grid = (triton.cdiv(len(block), tile) * triton.cdiv(len(vectors), ITEMS),)
            by_row = softmax[0, down], softmax[1, down], grad[down]
            sizes = stride, *block.shape, width, tile, ITEMS, DEPTH
            gradient_kernel[grid](x[down], vectors, biases, *by_row, block, *sizes)
            targets_kernel[(len(block),)](
                grad[down], block, stride, row, item, len(vectors), *lists, fault, 4 * ENTRIES
            )
            with torch.autocast(x.device.type, enabled=False):
                gather(dx_sum[down], block @ vectors, item == 0)
                gather(dtable[across], block.T @ x[down], row == 0)
            gather(dbias[across], block.sum(0, dtype=torch.float32), row == 0)
    dx.copy_(dx_sum)
