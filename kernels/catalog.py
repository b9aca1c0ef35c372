"""What the catalogue kernels share: blocks and tiles of logits.

16-bit products are taken in the kernels, on tensor cores. float32 ones go to torch, whose vendor
kernels are several times quicker than Triton's for those.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .arguments import FLOATS, require
from .tiles import load_row, load_tile, padded, product

SCRATCH_BYTES = 64 << 20
BLOCK_ROWS = 4096
ITEMS = 128
DEPTH = 32
ENTRIES = 128


class Block(NamedTuple):
    """Some rows against some items."""

    x: Tensor
    table: Tensor
    bias: Tensor | None
    first_row: int = 0
    first_item: int = 0

    @classmethod
    def checked(cls, x: Tensor, table: Tensor, bias: Tensor | None) -> "Block":
        require(x, FLOATS, None, x=x)
        require(x, (x.dtype, torch.float32), (len(table), x.shape[1]), table=table)
        require(x, torch.float32, (len(table),), bias=bias)
        return cls(x, table, bias)

    @property
    def rows(self) -> slice:
        return slice(self.first_row, self.first_row + len(self.x))

    @property
    def items(self) -> slice:
        return slice(self.first_item, self.first_item + len(self.table))

    @property
    def stride(self) -> int:
        """Between rows of stored logits: aligned, for wide stores and tensor cores."""
        return triton.cdiv(len(self.table), 16) * 16

    @property
    def row_tile(self) -> int:
        return min(padded(len(self.x)), 64)

    @property
    def row_tiles(self) -> int:
        return triton.cdiv(len(self.x), self.row_tile)

    @property
    def item_tiles(self) -> int:
        return triton.cdiv(len(self.table), ITEMS)

    def split(self, itemsize: int) -> list[list["Block"]]:
        """For each run of rows, its blocks, whose logits each fit the scratch."""
        height = min(len(self.x), BLOCK_ROWS)
        length = max(SCRATCH_BYTES // (height * itemsize) // ITEMS, 1) * ITEMS
        return [
            [
                Block(
                    self.x[row : row + height],
                    self.table[item : item + length],
                    None if self.bias is None else self.bias[item : item + length],
                    row,
                    item,
                )
                for item in range(0, len(self.table), length)
            ]
            for row in range(0, len(self.x), height)
        ]

    def tile_arguments(self) -> dict[str, object]:
        """Those of a kernel that calls `logits_tile`. For float32 this takes the products."""
        products = None
        if self.x.dtype == torch.float32:
            products = self.x.new_empty((len(self.x), self.stride))
            torch.mm(self.x, self.table.T, out=products[:, : len(self.table)])
        return {
            "x": self.x,
            "table": self.table,
            "bias": self.bias,
            "products": products,
            "stride": self.stride,
            "rows": len(self.x),
            "items": len(self.table),
            "width": self.x.shape[1],
            "ROWS": self.row_tile,
            "ITEMS": ITEMS,
            "DEPTH": DEPTH,
        }


@triton.jit
def logits_tile(
    x: tl.tensor,
    table: tl.tensor,
    bias: tl.tensor,
    products: tl.tensor,
    r: tl.tensor,
    n: tl.tensor,
    stride: int,
    rows: int,
    items: int,
    width: int,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Rows r against items n, in float32; -inf past the last item."""
    if products is not None:
        logits = load_tile(products, r, n, stride, rows, stride)
    else:
        logits = tl.zeros((r.shape[0], n.shape[0]), tl.float32)
        for start in range(0, width, DEPTH):
            d = start + tl.arange(0, DEPTH)
            vectors = tl.trans(load_tile(table, n, d, width, items, width))
            logits += product(load_tile(x, r, d, width, rows, width), vectors, x.dtype.element_ty)
    if bias is not None:
        logits += load_row(bias, n, items)
    return tl.where((n < items)[None, :], logits, -float("inf"))


@triton.jit
def tile_of(program: tl.tensor, rows: int, ROWS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A program's rows and its place along the items. Neighbours share items, through L2."""
    blocks = tl.cdiv(rows, ROWS)
    program = program.to(tl.int64)
    return program % blocks * ROWS + tl.arange(0, ROWS), program // blocks
