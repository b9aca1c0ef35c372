"""catalog_topk. The k best items lie in the k runs of items with the best maxima, so selection
reads those runs alone. It works on int64 keys that order as (score, -item) does."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .catalog import (
    DEPTH,
    ENTRIES,
    ITEMS,
    NAN_SCORE,
    chunks,
    list_items,
    list_range,
    logits_tile,
    row_tile,
    tile_of,
)
from .tiles import store_tile

RUN = 32
RUNS = 32
NO_KEY = tl.constexpr(-(1 << 62) * 2 + 1)
LAST_ITEM = tl.constexpr((1 << 31) - 1)


@triton.jit
def scores_kernel(
    x: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    scores: tl.tensor,
    rows: int,
    items: int,
    width: int,
    ROWS: tl.constexpr,
    ITEMS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    r, tile = tile_of(tl.program_id(0), rows, ROWS)
    n = tile * ITEMS + tl.arange(0, ITEMS)
    logits = logits_tile(x, table, bias, r, n, rows, items, width, DEPTH)
    store_tile(scores, r, n, items, rows, items, logits)


@triton.jit
def boost_kernel(
    scores: tl.tensor,
    boosts: tl.tensor,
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
    row = tl.program_id(0).to(tl.int64)
    begin, end = list_range(first_row + row, offsets, selected, count, entries, fault)
    for start in range(begin, end, ENTRIES):
        e = start + tl.arange(0, ENTRIES)
        n = list_items(ids, e, end, items, fault) - first_item
        at, inside = scores + row * block_items + n, (n >= 0) & (n < block_items)
        if boosts is None:
            tl.store(at, -float("inf"), inside)
        else:
            tl.atomic_add(at, tl.load(boosts + e, inside, other=0.0), inside, sem="relaxed")


@triton.jit
def keys_kernel(
    scores: tl.tensor,
    chosen: tl.tensor,
    keys: tl.tensor,
    fault: tl.tensor,
    first_item: int,
    items: int,
    runs: int,
    RUNS: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    """Every key of the `chosen` runs [rows, runs]; without them, the best key of every run."""
    program = tl.program_id(0).to(tl.int64)
    row = program // tl.cdiv(runs, RUNS)
    slot = program % tl.cdiv(runs, RUNS) * RUNS + tl.arange(0, RUNS)
    run = slot
    if chosen is not None:
        run = tl.load(chosen + row * runs + slot, slot < runs, other=0)
    within = tl.arange(0, RUN)[None, :]
    n = run[:, None] * RUN + within
    score = tl.load(scores + row * items + n, n < items, other=-float("inf"))
    tl.store(fault, NAN_SCORE, tl.max((score != score).to(tl.int32)) > 0)
    bits = tl.where(score == 0, 0.0, score).to(tl.int32, bitcast=True)
    ordered = (bits ^ ((bits >> 31) & LAST_ITEM)).to(tl.int64)
    key = tl.where(score > -float("inf"), (ordered << 32) | (LAST_ITEM - first_item - n), NO_KEY)
    if chosen is None:
        tl.store(keys + row * runs + slot, tl.max(key, 1), slot < runs)
    else:
        tl.store(keys + (row * runs + slot[:, None]) * RUN + within, key, (slot < runs)[:, None])


def _keys(scores: Tensor, chosen: Tensor | None, first_item: int, fault: Tensor) -> Tensor:
    rows, items = scores.shape
    runs = triton.cdiv(items, RUN) if chosen is None else chosen.shape[1]
    keys = scores.new_empty((rows, runs if chosen is None else runs * RUN), dtype=torch.int64)
    grid = (rows * triton.cdiv(runs, RUNS),)
    keys_kernel[grid](scores, chosen, keys, fault, first_item, items, runs, RUNS, RUN)
    return keys


def topk(
    x: Tensor,
    table: Tensor,
    bias: Tensor | None,
    lists: tuple,
    boosts: Tensor | None,
    fault: Tensor,
    top_scores: Tensor,
    top_items: Tensor,
) -> None:
    (rows, width), items, k = x.shape, len(table), top_items.shape[1]
    height, length = chunks(rows, items, 4)
    for row in range(0, rows, height):
        down = slice(row, row + height)
        best = torch.full_like(top_items[down], NO_KEY.value)
        for item in range(0, items, length):
            vectors = table[item : item + length]
            biases = None if bias is None else bias[item : item + length]
            scores = x.new_empty((len(best), len(vectors)), dtype=torch.float32)
            tile = row_tile(len(best))
            grid = (triton.cdiv(len(best), tile) * triton.cdiv(len(vectors), ITEMS),)
            sizes = *scores.shape, width, tile, ITEMS, DEPTH
            scores_kernel[grid](x[down], vectors, biases, scores, *sizes)
            if lists[0] is not None:
                boost_kernel[(len(best),)](
                    scores, boosts, row, item, len(vectors), *lists, fault, 4 * ENTRIES
                )
            maxima = _keys(scores, None, item, fault)
            chosen = maxima.topk(min(k, maxima.shape[1]), sorted=False).indices
            best = torch.cat([best, _keys(scores, chosen, item, fault)], 1).topk(k).values
        ordered, missing = (best >> 32).int(), best == NO_KEY.value
        bits = ordered ^ ((ordered >> 31) & LAST_ITEM.value)
        top_scores[down] = bits.view(torch.float32).masked_fill(missing, -torch.inf)
        top_items[down] = (LAST_ITEM.value - (best & LAST_ITEM.value)).masked_fill(missing, -1)
