"""Masked tiles of row-major matrices, and their product."""

import triton
import triton.language as tl


def padded(size: int) -> int:
    """The smallest tile side that holds `size` and that `tl.dot` takes."""
    return max(16, triton.next_power_of_2(size))


@triton.jit
def load_tile(
    base: tl.tensor, i: tl.tensor, j: tl.tensor, stride: int, height: int, width: int
) -> tl.tensor:
    inside = (i < height)[:, None] & (j < width)[None, :]
    return tl.load(base + i.to(tl.int64)[:, None] * stride + j[None, :], inside, other=0.0)


@triton.jit
def store_tile(
    base: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    stride: int,
    height: int,
    width: int,
    tile: tl.tensor,
) -> None:
    inside = (i < height)[:, None] & (j < width)[None, :]
    at = base + i.to(tl.int64)[:, None] * stride + j[None, :]
    tl.store(at, tile.to(base.dtype.element_ty), inside)


@triton.jit
def product(a: tl.tensor, b: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """a @ b with operands in `dtype` and float32 sums. Triton's default for float32 is TF32."""
    return tl.dot(a.to(dtype), b.to(dtype), input_precision="ieee")


@triton.jit
def load_row(vector: tl.tensor, j: tl.tensor, width: int) -> tl.tensor:
    """A vector, as a row that broadcasts over a tile."""
    return tl.load(vector + j, j < width, other=0.0)[None, :]
