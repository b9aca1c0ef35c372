"""What the catalogue kernels share: tiles of logits, and checked lists of items."""

import triton
import triton.language as tl

from .tiles import load_tile, padded, product

SCRATCH_BYTES = 64 << 20
ITEMS = 128
DEPTH = 32
ENTRIES = 32

# csrc/shared/call.h's Fault
BAD_OFFSETS, BAD_ROW, BAD_ITEM, NAN_SCORE = (tl.constexpr(code) for code in range(1, 5))


def row_tile(rows: int) -> int:
    return min(padded(rows), 64)


def chunks(rows: int, items: int, itemsize: int) -> tuple[int, int]:
    """The rows and items of a block of logits that fits the scratch."""
    height = min(rows, 4096)
    return height, min(items, max(SCRATCH_BYTES // (height * itemsize) // ITEMS, 1) * ITEMS)


@triton.jit
def logits_tile(
    x: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    r: tl.tensor,
    n: tl.tensor,
    rows: int,
    items: int,
    width: int,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Rows r against items n, in float32; -inf past the last item."""
    logits = tl.zeros((r.shape[0], n.shape[0]), tl.float32)
    for start in range(0, width, DEPTH):
        d = start + tl.arange(0, DEPTH)
        vectors = tl.trans(load_tile(table, n, d, width, items, width))
        logits += product(load_tile(x, r, d, width, rows, width), vectors, x.dtype.element_ty)
    if bias is not None:
        logits += tl.load(bias + n, n < items, other=0.0)[None, :]
    return tl.where((n < items)[None, :], logits, -float("inf"))


@triton.jit
def tile_of(program: tl.tensor, rows: int, ROWS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A program's rows and its place along the items. Neighbours share items, through L2."""
    blocks = tl.cdiv(rows, ROWS)
    program = program.to(tl.int64)
    return program % blocks * ROWS + tl.arange(0, ROWS), program // blocks


@triton.jit
def list_range(
    row: tl.tensor,
    offsets: tl.tensor,
    selected: tl.tensor,
    count: int,
    entries: int,
    fault: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """The entries of a row's list; none if it is bad. See ItemLists in csrc/shared/ragged.h."""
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
