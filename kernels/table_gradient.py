"""An item table's gradient from that of its 16-bit logits: stored, or handed straight to Adam."""

import math
from typing import Protocol

import torch
import triton
import triton.language as tl
from torch import Tensor

from .arguments import require
from .tiles import load_tile, product, store_tile

TILE = 64
LOG_BETA1, LOG_BETA2 = tl.constexpr(math.log(0.9)), tl.constexpr(math.log(0.999))


class AdamState(Protocol):
    @property
    def values(self) -> Tensor: ...
    @property
    def mean(self) -> Tensor: ...
    @property
    def square(self) -> Tensor: ...
    @property
    def steps(self) -> Tensor: ...
    @property
    def epsilon(self) -> float: ...


@triton.jit
def _tile_gradient(
    dlogits: tl.tensor,
    x: tl.tensor,
    stride: int,
    rows: int,
    width: int,
    TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """A program's items and columns, their tile of dlogits.T @ x, and the items' sums of dlogits.
    Neighbours share items, through L2."""
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(width, TILE)
    n = program // across * TILE + tl.arange(0, TILE)
    d = program % across * TILE + tl.arange(0, TILE)
    grad, sums = tl.zeros((TILE, TILE), tl.float32), tl.zeros((TILE, TILE), tl.float32)
    for row in range(0, rows, TILE):
        r = row + tl.arange(0, TILE)
        block = load_tile(dlogits, r, n, stride, rows, stride)
        grad += product(tl.trans(block), load_tile(x, r, d, width, rows, width), x.dtype.element_ty)
        sums += block.to(tl.float32)
    return n, d, grad, tl.sum(sums, 0)


@triton.jit
def store_kernel(
    dlogits: tl.tensor,
    x: tl.tensor,
    dtable: tl.tensor,
    dbias: tl.tensor,
    stride: int,
    rows: int,
    items: int,
    width: int,
    ADDS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    n, d, grad, sums = _tile_gradient(dlogits, x, stride, rows, width, TILE)
    owned = n < tl.where(tl.min(d, 0) == 0, items, 0)  # by the first tile of columns
    if ADDS:
        grad += load_tile(dtable, n, d, width, items, width)
        sums += tl.load(dbias + n, owned, other=0.0)
        tl.debug_barrier()
    store_tile(dtable, n, d, width, items, width, grad)
    tl.store(dbias + n, sums, owned)


@triton.jit
def one_minus_exp(a: tl.tensor) -> tl.tensor:
    """Near zero the difference cancels, and the series is exact to float32."""
    return tl.where(a > -0.05, -a * (1 + a / 2 * (1 + a / 3 * (1 + a / 4))), 1 - tl.exp(a))


@triton.jit
def adam_kernel(
    dlogits: tl.tensor,
    x: tl.tensor,
    values: tl.tensor,
    mean: tl.tensor,
    square: tl.tensor,
    steps: tl.tensor,
    rate: tl.tensor,
    epsilon: float,
    dbias: tl.tensor,
    stride: int,
    rows: int,
    items: int,
    width: int,
    TILE: tl.constexpr,
) -> None:
    """The step of csrc/cuda/adam.h."""
    n, d, grad, sums = _tile_gradient(dlogits, x, stride, rows, width, TILE)
    tl.store(dbias + n, sums, n < tl.where(tl.min(d, 0) == 0, items, 0))
    step = tl.load(steps) + 1
    root = tl.sqrt(one_minus_exp(step * LOG_BETA2))
    size = tl.load(rate) * root / one_minus_exp(step * LOG_BETA1)
    m = load_tile(mean, n, d, width, items, width)
    m += (grad - m) * 0.1
    v = load_tile(square, n, d, width, items, width) * 0.999 + grad * grad * 0.001
    moved = load_tile(values, n, d, width, items, width) - m * size / (tl.sqrt(v) + epsilon * root)
    tl.debug_barrier()
    store_tile(mean, n, d, width, items, width, m)
    store_tile(square, n, d, width, items, width, v)
    store_tile(values, n, d, width, items, width, moved)


def _checked_arguments(dlogits: Tensor, x: Tensor, dbias: Tensor) -> dict[str, object]:
    """`dlogits` is [rows, items or more]."""
    (rows, width), stride = x.shape, max(dlogits.shape[1], len(dbias))
    require(x, (torch.bfloat16, torch.float16), None, x=x)
    require(x, x.dtype, (rows, stride), dlogits=dlogits)
    require(x, torch.float32, (len(dbias),), dbias=dbias)
    return {
        "dlogits": dlogits,
        "x": x,
        "dbias": dbias,
        "stride": stride,
        "rows": rows,
        "items": len(dbias),
        "width": width,
        "TILE": TILE,
    }


def _grid(table: Tensor) -> tuple[int]:
    return (triton.cdiv(table.shape[0], TILE) * triton.cdiv(table.shape[1], TILE),)


def store(*, dlogits: Tensor, x: Tensor, dtable: Tensor, dbias: Tensor, adds: bool) -> None:
    arguments = _checked_arguments(dlogits, x, dbias)
    require(x, torch.float32, (len(dbias), x.shape[1]), dtable=dtable)
    store_kernel[_grid(dtable)](**arguments, dtable=dtable, ADDS=adds)


def adam(*, dlogits: Tensor, x: Tensor, state: AdamState, rate: Tensor, dbias: Tensor) -> None:
    """Moves the table and fills `dbias`. The caller counts the step afterwards."""
    arguments = _checked_arguments(dlogits, x, dbias)
    tables = {"values": state.values, "mean": state.mean, "square": state.square}
    require(x, torch.float32, (len(dbias), x.shape[1]), **tables)
    require(x, torch.float32, (), steps=state.steps, rate=rate)
    adam_kernel[_grid(state.values)](
        **arguments, **tables, steps=state.steps, rate=rate, epsilon=state.epsilon, num_warps=8
    )
