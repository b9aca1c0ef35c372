"""dense_block. A program holds a few whole rows, which LayerNorm needs."""

from typing import Protocol

import torch
import triton
import triton.language as tl
from torch import Tensor

from .arguments import FLOATS, require
from .elementwise import dropout, tanh
from .tiles import load_row, load_tile, padded, product, store_tile

ROWS = 16
WEIGHT_TILE = 32
WEIGHT_ROWS = 256  # at least, for each partial sum of the weight's gradient


class Block(Protocol):
    """The op's inputs."""

    @property
    def x(self) -> Tensor: ...
    @property
    def weight(self) -> Tensor: ...
    @property
    def bias(self) -> Tensor: ...
    @property
    def shift(self) -> Tensor | None: ...
    @property
    def norm_weight(self) -> Tensor | None: ...
    @property
    def norm_bias(self) -> Tensor | None: ...
    @property
    def seed(self) -> Tensor | None: ...
    @property
    def input_dropout(self) -> float: ...
    @property
    def output_dropout(self) -> float: ...
    @property
    def residual(self) -> bool: ...


@triton.jit
def _input(
    x: tl.tensor, shift: tl.tensor, r: tl.tensor, j: tl.tensor, rows: int, width: int
) -> tl.tensor:
    z = load_tile(x, r, j, width, rows, width).to(tl.float32)
    if shift is not None:
        z = tanh(z + load_row(shift, j, width))
    return z


@triton.jit
def _normalise(y: tl.tensor, j: tl.tensor, width: int) -> tuple[tl.tensor, tl.tensor]:
    """The rows with mean 0 and variance 1, and what each was multiplied by."""
    centred = tl.where((j < width)[None, :], y - tl.sum(y, 1)[:, None] / width, 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, 1)[:, None] / width + 1e-5)
    return centred * scale, scale


@triton.jit
def forward_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    shift: tl.tensor,
    norm_weight: tl.tensor,
    norm_bias: tl.tensor,
    input_seed: tl.tensor,
    output_seed: tl.tensor,
    hidden: tl.tensor,
    out: tl.tensor,
    cut: int,
    gain: float,
    rows: int,
    width: int,
    RESIDUAL: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    dtype: tl.constexpr = hidden.dtype.element_ty
    r, j = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    sums = tl.zeros((ROWS, WIDTH), tl.float32)
    for start in range(0, width, DEPTH):
        d = start + tl.arange(0, DEPTH)
        z = dropout(_input(x, shift, r, d, rows, width), input_seed, r, d, cut, gain)
        sums += product(z, tl.trans(load_tile(weight, j, d, width, width, width)), dtype)
    y = tanh(sums + load_row(bias, j, width)).to(dtype)
    store_tile(hidden, r, j, width, rows, width, y)
    y = y.to(tl.float32)
    if RESIDUAL:
        y += _input(x, shift, r, j, rows, width)
    if norm_weight is not None:
        y, _ = _normalise(y, j, width)
        y = y * load_row(norm_weight, j, width) + load_row(norm_bias, j, width)
    store_tile(out, r, j, width, rows, width, dropout(y, output_seed, r, j, cut, gain))


@triton.jit
def backward_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    shift: tl.tensor,
    norm_weight: tl.tensor,
    input_seed: tl.tensor,
    output_seed: tl.tensor,
    hidden: tl.tensor,
    grad: tl.tensor,
    dropped: tl.tensor,
    dsums: tl.tensor,
    dx: tl.tensor,
    dbias: tl.tensor,
    dshift: tl.tensor,
    dnorm_weight: tl.tensor,
    dnorm_bias: tl.tensor,
    cut: int,
    gain: float,
    rows: int,
    width: int,
    RESIDUAL: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """dx, and this program's row of each vector's gradient. `dropped` and `dsums` take the
    product's input and the gradient of its result, for `weight_kernel`."""
    dtype: tl.constexpr = hidden.dtype.element_ty
    program, j = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    r, slot = program * ROWS + tl.arange(0, ROWS), program * width + j
    z = _input(x, shift, r, j, rows, width)
    store_tile(dropped, r, j, width, rows, width, dropout(z, input_seed, r, j, cut, gain))
    h = load_tile(hidden, r, j, width, rows, width).to(tl.float32)
    dy = load_tile(grad, r, j, width, rows, width).to(tl.float32)
    dy = dropout(dy, output_seed, r, j, cut, gain)
    if norm_weight is not None:
        y, scale = _normalise(h + z if RESIDUAL else h, j, width)
        tl.store(dnorm_weight + slot, tl.sum(dy * y, 0), j < width)
        tl.store(dnorm_bias + slot, tl.sum(dy, 0), j < width)
        dy *= load_row(norm_weight, j, width)
        dy = (dy - (tl.sum(dy, 1)[:, None] + y * tl.sum(dy * y, 1)[:, None]) / width) * scale
    delta = dy * (1 - h * h)
    tl.store(dbias + slot, tl.sum(delta, 0), j < width)
    store_tile(dsums, r, j, width, rows, width, delta)
    tl.debug_barrier()  # the product reads that back, a few columns at a time
    dz = tl.zeros((ROWS, WIDTH), tl.float32)
    for start in range(0, width, DEPTH):
        d = start + tl.arange(0, DEPTH)
        columns = load_tile(dsums, r, d, width, rows, width)
        dz += product(columns, load_tile(weight, d, j, width, width, width), dtype)
    dz = dropout(dz, input_seed, r, j, cut, gain)
    if RESIDUAL:
        dz += dy
    if shift is not None:
        dz *= 1 - z * z
        tl.store(dshift + slot, tl.sum(dz, 0), j < width)
    store_tile(dx, r, j, width, rows, width, dz)


@triton.jit
def weight_kernel(
    dropped: tl.tensor,
    dsums: tl.tensor,
    dweight: tl.tensor,
    parts: int,
    rows: int,
    width: int,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """One tile of dweight[part] = dsums.T @ dropped, over every `parts`-th block of rows."""
    o = tl.program_id(0) * TILE + tl.arange(0, TILE)
    i = tl.program_id(1) * TILE + tl.arange(0, TILE)
    part = tl.program_id(2).to(tl.int64)
    sums = tl.zeros((TILE, TILE), tl.float32)
    for row in range(part * ROWS, rows, parts * ROWS):
        r = row + tl.arange(0, ROWS)
        left = tl.trans(load_tile(dsums, r, o, width, rows, width))
        sums += product(left, load_tile(dropped, r, i, width, rows, width), dsums.dtype.element_ty)
    store_tile(dweight + part * width * width, o, i, width, width, width, sums)


def _checked_arguments(block: Block, hidden: Tensor) -> dict[str, object]:
    """Those of both passes."""
    x, (rows, width) = block.x, block.x.shape
    require(x, FLOATS, (rows, width), x=x, hidden=hidden)
    require(x, torch.float32, (width, width), weight=block.weight)
    require(
        x,
        torch.float32,
        (width,),
        bias=block.bias,
        shift=block.shift,
        norm_weight=block.norm_weight,
        norm_bias=block.norm_bias,
    )
    require(x, torch.int64, (), seed=block.seed)
    if block.input_dropout and block.output_dropout:
        raise ValueError("dropout is on the input or on the output, not on both")
    rate = block.input_dropout or block.output_dropout
    wide = padded(width) * hidden.itemsize > 512
    return {
        "x": x,
        "weight": block.weight,
        "shift": block.shift,
        "norm_weight": block.norm_weight,
        "input_seed": block.seed if block.input_dropout else None,
        "output_seed": block.seed if block.output_dropout else None,
        "hidden": hidden,
        "cut": int(rate * (1 << 24)),
        "gain": 1 / (1 - rate) if rate < 1 else 0.0,
        "rows": rows,
        "width": width,
        "RESIDUAL": block.residual,
        "ROWS": ROWS,
        "WIDTH": padded(width),
        "DEPTH": 16 if wide else 32,  # with two stages, within 99 KB of shared memory
        "num_warps": 8 if width > 128 else 4,
        "num_stages": 2,
    }


def forward(*, block: Block, hidden: Tensor, out: Tensor) -> None:
    arguments = _checked_arguments(block, hidden)
    require(hidden, hidden.dtype, hidden.shape, out=out)
    if programs := triton.cdiv(len(out), ROWS):
        forward_kernel[(programs,)](
            **arguments, bias=block.bias, norm_bias=block.norm_bias, out=out
        )


def backward(*, block: Block, hidden: Tensor, grad: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """x's gradient, and the parameters' as sums by part."""
    arguments, (rows, width) = _checked_arguments(block, hidden), hidden.shape
    require(hidden, hidden.dtype, hidden.shape, grad=grad)
    programs, parts = triton.cdiv(rows, ROWS), min(triton.cdiv(rows, WEIGHT_ROWS), 16)
    vectors = {
        "bias": block.bias,
        "shift": block.shift,
        "norm_weight": block.norm_weight,
        "norm_bias": block.norm_bias,
    }
    sums = {name: t.new_empty(programs, width) for name, t in vectors.items() if t is not None}
    sums["weight"], dx = block.weight.new_empty(parts, width, width), block.x.new_empty(rows, width)
    if rows == 0:
        return dx, sums
    dropped, dsums = hidden.new_empty(rows, width), hidden.new_empty(rows, width)
    backward_kernel[(programs,)](
        **arguments,
        grad=grad,
        dropped=dropped,
        dsums=dsums,
        dx=dx,
        dbias=sums["bias"],
        dshift=sums.get("shift"),
        dnorm_weight=sums.get("norm_weight"),
        dnorm_bias=sums.get("norm_bias"),
    )
    tiles = triton.cdiv(width, WEIGHT_TILE)
    weight_kernel[(tiles, tiles, parts)](
        dropped=dropped,
        dsums=dsums,
        dweight=sums["weight"],
        parts=parts,
        rows=rows,
        width=width,
        ROWS=64,
        TILE=WEIGHT_TILE,
    )
    return dx, sums
