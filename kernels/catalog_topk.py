"""catalog_topk. The k best items lie in the k runs of items with the best maxima, so selection
reads those runs alone. It works on int64 keys that order as (score, -item) does."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .arguments import require
from .catalog import ENTRIES, Block, logits_tile, tile_of
from .lists import NAN_SCORE, ItemLists, list_arguments, list_items, list_range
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
    products: tl.tensor,
    scores: tl.tensor,
    stride: int,
    rows: int,
    items: int,
    width: int,
    ROWS: tl.constexpr,
    ITEMS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    r, tile = tile_of(tl.program_id(0), rows, ROWS)
    n = tile * ITEMS + tl.arange(0, ITEMS)
    logits = logits_tile(x, table, bias, products, r, n, stride, rows, items, width, DEPTH)
    store_tile(scores, r, n, stride, rows, stride, logits)


@triton.jit
def boost_kernel(
    scores: tl.tensor,
    boosts: tl.tensor,
    first_row: int,
    first_item: int,
    stride: int,
    items: int,
    ids: tl.tensor,
    offsets: tl.tensor,
    selected: tl.tensor,
    count: int,
    entries: int,
    catalog: int,
    fault: tl.tensor,
    ENTRIES: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    begin, end = list_range(first_row + row, offsets, selected, count, entries, fault)
    for start in range(begin, end, ENTRIES):
        e = start + tl.arange(0, ENTRIES)
        n = list_items(ids, e, end, catalog, fault) - first_item
        at, inside = scores + row * stride + n, (n >= 0) & (n < items)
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
    keys_kernel[grid](
        scores=scores,
        chosen=chosen,
        keys=keys,
        fault=fault,
        first_item=first_item,
        items=items,
        runs=runs,
        RUNS=RUNS,
        RUN=RUN,
    )
    return keys


def _scores(block: Block) -> Tensor:
    """[rows, stride], -inf past the last item."""
    scores = block.x.new_empty((len(block.x), block.stride), dtype=torch.float32)
    scores_kernel[(block.row_tiles * block.item_tiles,)](**block.tile_arguments(), scores=scores)
    return scores


def topk(
    *,
    x: Tensor,
    table: Tensor,
    bias: Tensor | None,
    listed: ItemLists | None,
    boosts: Tensor | None,
    fault: Tensor,
    top_scores: Tensor,
    top_items: Tensor,
) -> None:
    """Listed items get their boost, or without boosts are excluded."""
    whole, k = Block.checked(x, table, bias), top_items.shape[1]
    lists = None if listed is None else list_arguments(listed, x, len(table), fault)
    require(x, torch.float32, (0,) if listed is None else listed.items.shape, boosts=boosts)
    require(x, torch.float32, (len(x), k), top_scores=top_scores)
    require(x, torch.int64, (len(x), k), top_items=top_items)
    for run in whole.split(top_scores.itemsize) if len(x) else ():
        rows = run[0].rows
        best = torch.full_like(top_items[rows], NO_KEY.value)
        for block in run:
            scores, first_item = _scores(block), block.first_item
            if lists is not None:
                boost_kernel[(len(best),)](
                    scores=scores,
                    boosts=boosts,
                    first_row=block.first_row,
                    first_item=first_item,
                    stride=block.stride,
                    items=len(block.table),
                    **lists,
                    ENTRIES=ENTRIES,
                )
            maxima = _keys(scores, None, first_item, fault)
            chosen = maxima.topk(min(k, maxima.shape[1]), sorted=False).indices
            best = torch.cat([best, _keys(scores, chosen, first_item, fault)], 1).topk(k).values
        ordered, missing = (best >> 32).int(), best == NO_KEY.value
        bits = ordered ^ ((ordered >> 31) & LAST_ITEM.value)
        top_scores[rows] = bits.view(torch.float32).masked_fill(missing, -torch.inf)
        top_items[rows] = (LAST_ITEM.value - (best & LAST_ITEM.value)).masked_fill(missing, -1)
