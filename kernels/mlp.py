"""factor_mlp: both layers of one factor in one program, with the hidden layer in registers."""

import triton
import triton.language as tl
from torch import Tensor

from .tiles import load_tile, padded, product, store_tile

ROWS = 32


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    small = tl.exp(-2 * tl.abs(x))
    far = (1 - small) / (1 + small)
    square = x * x  # near zero 1 - small cancels, and the series is exact to float32
    near = x * (1 + square * (-1 / 3 + square * (2 / 15 - square * (17 / 315))))
    return tl.where(square < 0.02, near, tl.where(x < 0, -far, far))


@triton.jit
def _layer(
    x: tl.tensor,
    weight: tl.tensor,
    biases: tl.tensor,
    j: tl.tensor,
    width: int,
    dtype: tl.constexpr,
) -> tl.tensor:
    return _tanh(product(x, weight, dtype) + tl.load(biases + j, j < width, other=0.0)[None, :])


@triton.jit
def forward_kernel(
    x: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    b2: tl.tensor,
    y: tl.tensor,
    rows: int,
    inputs_per_row: int,
    factors: int,
    n_in: int,
    n_hidden: int,
    n_out: int,
    ROWS: tl.constexpr,
    IN: tl.constexpr,
    HIDDEN: tl.constexpr,
    OUT: tl.constexpr,
) -> None:
    dtype: tl.constexpr = x.dtype.element_ty
    f = tl.program_id(0).to(tl.int64) % factors
    r = tl.program_id(0).to(tl.int64) // factors * ROWS + tl.arange(0, ROWS)
    i, h = tl.arange(0, IN), tl.arange(0, HIDDEN)
    inputs = load_tile(x + f % inputs_per_row * n_in, r, i, inputs_per_row * n_in, rows, n_in)
    first = load_tile(w1 + f * n_in * n_hidden, i, h, n_hidden, n_in, n_hidden)
    hidden = _layer(inputs, first, b1 + f * n_hidden, h, n_hidden, dtype)
    for start in range(0, n_out, OUT):
        o = start + tl.arange(0, OUT)
        second = load_tile(w2 + f * n_hidden * n_out, h, o, n_out, n_hidden, n_out)
        out = _layer(hidden, second, b2 + f * n_out, o, n_out, dtype)
        store_tile(y + f * n_out, r, o, factors * n_out, rows, n_out, out)


@triton.jit
def backward_kernel(
    x: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    y: tl.tensor,
    grad: tl.tensor,
    dx: tl.tensor,
    dw1: tl.tensor,
    db1: tl.tensor,
    dw2: tl.tensor,
    db2: tl.tensor,
    shares: int,
    rows: int,
    inputs_per_row: int,
    factors: int,
    n_in: int,
    n_hidden: int,
    n_out: int,
    ROWS: tl.constexpr,
    IN: tl.constexpr,
    HIDDEN: tl.constexpr,
    OUT: tl.constexpr,
) -> None:
    """One factor of every `shares`-th block of rows. A program owns its slot of the weights'
    gradients, [shares, factors, ...], so it needs no atomics."""
    dtype: tl.constexpr = x.dtype.element_ty
    slot = tl.program_id(0).to(tl.int64)
    f, share = slot % factors, slot // factors
    i, h = tl.arange(0, IN), tl.arange(0, HIDDEN)
    first = load_tile(w1 + f * n_in * n_hidden, i, h, n_hidden, n_in, n_hidden)
    dfirst = tl.zeros((IN, HIDDEN), tl.float32)
    dbias = tl.zeros((HIDDEN,), tl.float32)
    for row in range(share * ROWS, rows, shares * ROWS):
        r = row + tl.arange(0, ROWS)
        inputs = load_tile(x + f % inputs_per_row * n_in, r, i, inputs_per_row * n_in, rows, n_in)
        hidden = _layer(inputs, first, b1 + f * n_hidden, h, n_hidden, dtype)
        dhidden = tl.zeros((ROWS, HIDDEN), tl.float32)
        filled = tl.where(row > share * ROWS, n_out, 0)  # the slot starts with no sums
        for start in range(0, n_out, OUT):
            o = start + tl.arange(0, OUT)
            out = load_tile(y + f * n_out, r, o, factors * n_out, rows, n_out).to(tl.float32)
            delta = load_tile(grad + f * n_out, r, o, factors * n_out, rows, n_out) * (
                1 - out * out
            )
            second = load_tile(w2 + f * n_hidden * n_out, h, o, n_out, n_hidden, n_out)
            dhidden += product(delta, tl.trans(second), dtype)
            weights, biases = dw2 + slot * n_hidden * n_out, db2 + slot * n_out + o
            dsecond = load_tile(weights, h, o, n_out, n_hidden, filled)
            dsecond += product(tl.trans(hidden), delta, dtype)
            total = tl.load(biases, o < filled, other=0.0) + tl.sum(delta, 0)
            tl.debug_barrier()
            store_tile(weights, h, o, n_out, n_hidden, n_out, dsecond)
            tl.store(biases, total, o < n_out)
        tl.debug_barrier()
        dhidden *= 1 - hidden * hidden
        dfirst += product(tl.trans(inputs), dhidden, dtype)
        dbias += tl.sum(dhidden, 0)
        dinputs = product(dhidden, tl.trans(first), dtype)
        store_tile(dx + f * n_in, r, i, factors * n_in, rows, n_in, dinputs)
    store_tile(dw1 + slot * n_in * n_hidden, i, h, n_hidden, n_in, n_hidden, dfirst)
    tl.store(db1 + slot * n_hidden + h, dbias, h < n_hidden)


def _sizes(x: Tensor, w2: Tensor) -> tuple[int, ...]:
    (rows, inputs_per_row, n_in), (factors, n_hidden, n_out) = x.shape, w2.shape
    tiles = ROWS, padded(n_in), padded(n_hidden), min(padded(n_out), 32)
    return rows, inputs_per_row, factors, n_in, n_hidden, n_out, *tiles


def forward(x: Tensor, y: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> None:
    grid = (triton.cdiv(x.shape[0], ROWS) * y.shape[1],)
    forward_kernel[grid](x, w1, b1, w2, b2, y, *_sizes(x, w2), num_stages=1)


def shares(rows: int, factors: int) -> int:
    """Enough programs to fill a GPU, each with at least one block of rows."""
    return min(triton.cdiv(rows, ROWS), triton.cdiv(1024, factors))


def backward(
    x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, y: Tensor, grad: Tensor, grads: list[Tensor]
) -> None:
    """Fills `grads`: each MLP's part of dx, then each parameter's gradient as [shares, ...]."""
    count = len(grads[1])
    # No pipelining: it could read a slot before the previous block of rows has written it.
    backward_kernel[(count * y.shape[1],)](
        x, w1, b1, w2, y, grad, *grads, count, *_sizes(x, w2), num_stages=1
    )
