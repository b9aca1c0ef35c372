"""sampled_cross_entropy, but for the products with the sample, which torch takes.

No size depends on the lists, so nothing waits for the device. The own items' derivatives are
therefore not stored: `add_own_gradients` takes them anew.
"""

from typing import Protocol

import torch
import triton
import triton.language as tl
from torch import Tensor

from .arguments import require
from .catalog_loss import LOWEST
from .lists import ItemLists, list_arguments, list_items, list_range
from .tiles import load_tile, store_tile

TILE_VALUES = 4096  # of the table, which a program holds at once
COLUMNS = 1024  # of the sample
LIST_PARTS = 4  # programs that share one row's own items


class OwnLogits(Protocol):
    """What the logits of each row's own items are made of."""

    @property
    def x(self) -> Tensor: ...
    @property
    def table(self) -> Tensor: ...
    @property
    def bias(self) -> Tensor: ...
    @property
    def lists(self) -> ItemLists: ...
    @property
    def shares(self) -> Tensor: ...


@triton.jit
def gather_kernel(
    table: tl.tensor,
    bias: tl.tensor,
    sample: tl.tensor,
    log_chances: tl.tensor,
    vectors: tl.tensor,
    corrected: tl.tensor,
    places: tl.tensor,
    fault: tl.tensor,
    size: int,
    catalog: int,
    width: int,
    ENTRIES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """The sample's rows of the table, its corrected biases, and each item's place in it."""
    i, d = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES), tl.arange(0, WIDTH)
    item = list_items(sample, i, size, catalog, fault)
    store_tile(vectors, i, d, width, size, width, load_tile(table, item, d, width, catalog, width))
    own_bias = tl.load(bias + item, item < catalog, other=0.0)
    tl.store(corrected + i, own_bias - tl.load(log_chances + i, i < size, other=0.0), i < size)
    tl.store(places + item, i, item < catalog)


@triton.jit
def _own_logits(
    x_row: tl.tensor, table: tl.tensor, bias: tl.tensor, item: tl.tensor, catalog: int, width: int
) -> tuple[tl.tensor, tl.tensor]:
    """With the items' rows of the table. -inf where there is no item."""
    vectors = load_tile(table, item, tl.arange(0, x_row.shape[0]), width, catalog, width)
    logits = tl.sum(vectors * x_row[None, :], 1) + tl.load(bias + item, item < catalog, other=0.0)
    return tl.where(item < catalog, logits, -float("inf")), vectors


@triton.jit
def softmax_kernel(
    x: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    shares: tl.tensor,
    places: tl.tensor,
    sampled: tl.tensor,
    softmax: tl.tensor,
    slopes: tl.tensor,
    losses: tl.tensor,
    ids: tl.tensor,
    offsets: tl.tensor,
    selected: tl.tensor,
    count: int,
    entries: int,
    catalog: int,
    fault: tl.tensor,
    rows: int,
    size: int,
    width: int,
    ENTRIES: tl.constexpr,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One row, whose own items are read once. Its `sampled` logits become their derivatives."""
    row, d = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    x_row, others = tl.load(x + row * width + d, d < width, other=0.0), sampled + row * size
    top, total = tl.full((), LOWEST, tl.float32), tl.full((), 0.0, tl.float32)
    hits, mass = tl.full((), 0.0, tl.float32), tl.full((), 0.0, tl.float32)
    expected, wanted = tl.zeros((WIDTH,), tl.float32), tl.zeros((WIDTH,), tl.float32)
    begin, end = list_range(row, offsets, selected, count, entries, fault)
    for start in range(begin, end, ENTRIES):
        e = start + tl.arange(0, ENTRIES)
        item = list_items(ids, e, end, catalog, fault)
        logits, vectors = _own_logits(x_row, table, bias, item, catalog, width)
        share = tl.load(shares + e, item < catalog, other=0.0)
        hits += tl.sum(share * tl.where(share != 0, logits, 0.0), 0)
        mass += tl.sum(share, 0)
        higher = tl.maximum(top, tl.max(logits, 0))
        exps, lowered = tl.exp(logits - higher), tl.exp(top - higher)
        top, total = higher, total * lowered + tl.sum(exps, 0)
        expected = expected * lowered + tl.sum(vectors * exps[:, None], 0)
        wanted += tl.sum(vectors * share[:, None], 0)
        place = tl.load(places + item, item < catalog, other=-1)
        tl.store(others + place, -float("inf"), place >= 0)  # or it would count twice
    tl.debug_barrier()
    own_top = top
    for first in range(0, size, COLUMNS):
        c = first + tl.arange(0, COLUMNS)
        drawn = tl.load(others + c, c < size, other=-float("inf"))
        highest = tl.maximum(top, tl.max(drawn, 0))
        total = total * tl.exp(top - highest) + tl.sum(tl.exp(drawn - highest), 0)
        top = highest
    total = tl.where(mass != 0, total, 1.0)
    by = mass / total
    for first in range(0, size, COLUMNS):
        c = first + tl.arange(0, COLUMNS)
        tl.store(
            others + c, tl.exp(tl.load(others + c, c < size, other=LOWEST) - top) * by, c < size
        )
    tl.store(slopes + row * width + d, expected * (tl.exp(own_top - top) * by) - wanted, d < width)
    tl.store(losses + row, tl.where(mass != 0, mass * top - hits + mass * tl.log(total), 0.0))
    tl.store(softmax + row, top)
    tl.store(softmax + rows + row, by)


@triton.jit
def own_gradient_kernel(
    x: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    shares: tl.tensor,
    softmax: tl.tensor,
    grad: tl.tensor,
    dtable: tl.tensor,
    dbias: tl.tensor,
    touched: tl.tensor,
    ids: tl.tensor,
    offsets: tl.tensor,
    selected: tl.tensor,
    count: int,
    entries: int,
    catalog: int,
    fault: tl.tensor,
    rows: int,
    width: int,
    ENTRIES: tl.constexpr,
    WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    row, d = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    x_row = tl.load(x + row * width + d, d < width, other=0.0)
    top, by, scale = tl.load(softmax + row), tl.load(softmax + rows + row), tl.load(grad + row)
    begin, end = list_range(row, offsets, selected, count, entries, fault)
    for start in range(begin + tl.program_id(1) * ENTRIES, end, PARTS * ENTRIES):
        e = start + tl.arange(0, ENTRIES)
        item = list_items(ids, e, end, catalog, fault)
        listed = item < catalog
        logits, _ = _own_logits(x_row, table, bias, item, catalog, width)
        chances = tl.exp(tl.minimum(logits - top, 0.0)) * by
        derivatives = (chances - tl.load(shares + e, listed, other=0.0)) * scale
        tl.atomic_add(
            dtable + item[:, None] * width + d[None, :],
            derivatives[:, None] * x_row[None, :],
            listed[:, None] & (d < width)[None, :],
            sem="relaxed",
        )
        tl.atomic_add(dbias + item, derivatives, listed, sem="relaxed")
        tl.store(touched + item, 1, listed)


def _tiles(width: int) -> dict[str, int]:
    padded = triton.next_power_of_2(width)
    return {"ENTRIES": min(max(TILE_VALUES // padded, 2), 128), "WIDTH": padded, "num_warps": 8}


def _own_arguments(own: OwnLogits, softmax: Tensor, fault: Tensor) -> dict[str, object]:
    x, (rows, width), catalog = own.x, own.x.shape, len(own.table)
    require(x, torch.float32, None, x=x)
    require(x, torch.float32, (catalog, width), table=own.table)
    require(x, torch.float32, (catalog,), bias=own.bias)
    require(x, torch.float32, own.lists.items.shape, shares=own.shares)
    require(x, torch.float32, (2, rows), softmax=softmax)
    tensors = {"x": x, "table": own.table, "bias": own.bias, "shares": own.shares}
    lists = list_arguments(own.lists, x, catalog, fault)
    return {**tensors, **lists, **_tiles(width), "softmax": softmax, "rows": rows, "width": width}


def forward(
    *,
    own: OwnLogits,
    sample: Tensor,
    log_chances: Tensor,
    fault: Tensor,
    vectors: Tensor,
    sampled: Tensor,
    softmax: Tensor,
    slopes: Tensor,
    losses: Tensor,
) -> None:
    """Fills the last five, as the Outputs of ops/sampled_loss/signature.py describe them."""
    arguments, x, (rows, width) = _own_arguments(own, softmax, fault), own.x, own.x.shape
    size, catalog, tiles = len(sample), len(own.table), _tiles(width)
    require(x, torch.int64, (size,), sample=sample)
    require(x, torch.float32, (size,), log_chances=log_chances)
    require(x, torch.float32, (size, width), vectors=vectors)
    require(x, torch.float32, (rows, size), sampled=sampled)
    require(x, torch.float32, (rows, width), slopes=slopes)
    require(x, torch.float32, (rows,), losses=losses)
    corrected, places = x.new_empty(size), x.new_full((catalog,), -1, dtype=torch.int32)
    if size:
        gather_kernel[(triton.cdiv(size, tiles["ENTRIES"]),)](
            table=own.table,
            bias=own.bias,
            sample=sample,
            log_chances=log_chances,
            vectors=vectors,
            corrected=corrected,
            places=places,
            fault=fault,
            size=size,
            catalog=catalog,
            width=width,
            **tiles,
        )
    if rows:
        torch.addmm(corrected, x, vectors.T, out=sampled)
        softmax_kernel[(rows,)](
            **arguments,
            places=places,
            sampled=sampled,
            slopes=slopes,
            losses=losses,
            size=size,
            COLUMNS=COLUMNS,
        )


def add_own_gradients(
    *,
    own: OwnLogits,
    softmax: Tensor,
    grad: Tensor,
    fault: Tensor,
    dtable: Tensor,
    dbias: Tensor,
    touched: Tensor,
) -> None:
    """In any order. It also sets those items' flags in `touched`."""
    arguments, x = _own_arguments(own, softmax, fault), own.x
    require(x, torch.float32, (len(x),), grad=grad)
    require(x, torch.float32, own.table.shape, dtable=dtable)
    require(x, torch.float32, own.bias.shape, dbias=dbias)
    require(x, torch.int32, own.bias.shape, touched=touched)
    if len(x):
        own_gradient_kernel[(len(x), LIST_PARTS)](
            **arguments, grad=grad, dtable=dtable, dbias=dbias, touched=touched, PARTS=LIST_PARTS
        )
