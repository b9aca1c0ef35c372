"""factor_mlp: both layers of one factor in one program, with the hidden layer in registers.

The kernels also take in the residual sums around the MLP, which would each be a launch.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .arguments import FLOATS, require
from .elementwise import tanh
from .tiles import load_row, load_tile, padded, product, store_tile

PROGRAMS = 264  # in the backward pass: two for each multiprocessor of an H100


@triton.jit
def _inputs(
    x: tl.tensor,
    change: tl.tensor,
    r: tl.tensor,
    i: tl.tensor,
    factor: int,
    rows: int,
    factors: int,
    n_in: int,
) -> tl.tensor:
    """x + change, in x's dtype."""
    inputs = load_tile(x + factor * n_in, r, i, factors * n_in, rows, n_in)
    if change is not None:
        added = load_tile(change + factor * n_in, r, i, factors * n_in, rows, n_in)
        inputs = (inputs.to(tl.float32) + added.to(tl.float32)).to(x.dtype.element_ty)
    return inputs


@triton.jit
def forward_kernel(
    x: tl.tensor,
    change: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    b2: tl.tensor,
    y: tl.tensor,
    total: tl.tensor,
    rows: int,
    factors: int,
    mlps: int,
    n_in: int,
    n_hidden: int,
    n_out: int,
    ADDS_Y: tl.constexpr,
    ROWS: tl.constexpr,
    IN: tl.constexpr,
    HIDDEN: tl.constexpr,
    OUT: tl.constexpr,
) -> None:
    """One MLP on one block of rows."""
    dtype: tl.constexpr = x.dtype.element_ty
    mlp = tl.program_id(0).to(tl.int64) % mlps
    r = tl.program_id(0).to(tl.int64) // mlps * ROWS + tl.arange(0, ROWS)
    i, h, factor = tl.arange(0, IN), tl.arange(0, HIDDEN), mlp % factors
    inputs = _inputs(x, change, r, i, factor, rows, factors, n_in)
    if total is not None and not ADDS_Y:
        written = tl.where(mlp < factors, rows, 0)  # by a factor's first MLP
        store_tile(total + factor * n_in, r, i, factors * n_in, written, n_in, inputs)
    first = load_tile(w1 + mlp * n_in * n_hidden, i, h, n_hidden, n_in, n_hidden)
    hidden = tanh(product(inputs, first, dtype) + load_row(b1 + mlp * n_hidden, h, n_hidden))
    for start in range(0, n_out, OUT):
        o = start + tl.arange(0, OUT)
        second = load_tile(w2 + mlp * n_hidden * n_out, h, o, n_out, n_hidden, n_out)
        out = tanh(product(hidden, second, dtype) + load_row(b2 + mlp * n_out, o, n_out))
        store_tile(y + mlp * n_out, r, o, mlps * n_out, rows, n_out, out)
        if ADDS_Y:
            out += _inputs(x, change, r, o, factor, rows, factors, n_in).to(tl.float32)
            store_tile(total + factor * n_in, r, o, factors * n_in, rows, n_in, out)


@triton.jit
def backward_kernel(
    x: tl.tensor,
    change: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    y: tl.tensor,
    dy: tl.tensor,
    dtotal: tl.tensor,
    dx: tl.tensor,
    dw1: tl.tensor,
    db1: tl.tensor,
    dw2: tl.tensor,
    db2: tl.tensor,
    parts: int,
    rows: int,
    factors: int,
    mlps: int,
    n_in: int,
    n_hidden: int,
    n_out: int,
    ROWS: tl.constexpr,
    IN: tl.constexpr,
    HIDDEN: tl.constexpr,
    OUT: tl.constexpr,
) -> None:
    """Each MLP of one factor, on every `parts`-th block of rows. A program owns those rows of dx
    and its slots of the weights' gradients, [parts, mlps, ...], so it needs no atomics."""
    dtype: tl.constexpr = x.dtype.element_ty
    factor = tl.program_id(0).to(tl.int64) % factors
    part = tl.program_id(0).to(tl.int64) // factors
    i, h, across = tl.arange(0, IN), tl.arange(0, HIDDEN), factors * n_in
    for mlp in range(factor, mlps, factors):
        slot = part * mlps + mlp
        first = load_tile(w1 + mlp * n_in * n_hidden, i, h, n_hidden, n_in, n_hidden)
        dfirst = tl.zeros((IN, HIDDEN), tl.float32)
        dbias = tl.zeros((HIDDEN,), tl.float32)
        for row in range(part * ROWS, rows, parts * ROWS):
            r = row + tl.arange(0, ROWS)
            inputs = _inputs(x, change, r, i, factor, rows, factors, n_in)
            hidden = tanh(
                product(inputs, first, dtype) + load_row(b1 + mlp * n_hidden, h, n_hidden)
            )
            dhidden = tl.zeros((ROWS, HIDDEN), tl.float32)
            filled = tl.where(row > part * ROWS, n_out, 0)  # the slot starts with no sums
            for start in range(0, n_out, OUT):
                o = start + tl.arange(0, OUT)
                out = load_tile(y + mlp * n_out, r, o, mlps * n_out, rows, n_out).to(tl.float32)
                delta = load_tile(dy + mlp * n_out, r, o, mlps * n_out, rows, n_out).to(tl.float32)
                delta *= 1 - out * out
                second = load_tile(w2 + mlp * n_hidden * n_out, h, o, n_out, n_hidden, n_out)
                dhidden += product(delta, tl.trans(second), dtype)
                weights, biases = dw2 + slot * n_hidden * n_out, db2 + slot * n_out + o
                dsecond = load_tile(weights, h, o, n_out, n_hidden, filled)
                dsecond += product(tl.trans(hidden), delta, dtype)
                sums = tl.load(biases, o < filled, other=0.0) + tl.sum(delta, 0)
                tl.debug_barrier()
                store_tile(weights, h, o, n_out, n_hidden, n_out, dsecond)
                tl.store(biases, sums, o < n_out)
            dhidden *= 1 - hidden * hidden
            dfirst += product(tl.trans(inputs), dhidden, dtype)
            dbias += tl.sum(dhidden, 0)
            dinputs = product(dhidden, tl.trans(first), dtype)
            # A factor's first MLP starts from dtotal, and its others add to dx.
            earlier = tl.where(mlp < factors, 0, rows)
            dinputs += load_tile(dx + factor * n_in, r, i, across, earlier, n_in).to(tl.float32)
            if dtotal is not None:
                carried = load_tile(dtotal + factor * n_in, r, i, across, rows - earlier, n_in)
                dinputs += carried.to(tl.float32)
            tl.debug_barrier()
            store_tile(dx + factor * n_in, r, i, across, rows, n_in, dinputs)
            tl.debug_barrier()
        store_tile(dw1 + slot * n_in * n_hidden, i, h, n_hidden, n_in, n_hidden, dfirst)
        tl.store(db1 + slot * n_hidden + h, dbias, h < n_hidden)


def _checked_sizes(
    x: Tensor, change: Tensor | None, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, y: Tensor
) -> dict[str, int]:
    (rows, factors, n_in), (mlps, n_hidden, n_out) = x.shape, w2.shape
    require(x, FLOATS, None, x=x)
    require(x, x.dtype, x.shape, change=change)
    require(x, x.dtype, (rows, mlps, n_out), y=y)
    require(x, torch.float32, (mlps, n_in, n_hidden), w1=w1)
    require(x, torch.float32, (mlps, n_hidden), b1=b1)
    require(x, torch.float32, None, w2=w2)
    require(x, torch.float32, (mlps, n_out), b2=b2)
    # The tiles shrink as they grow in bytes, so that they fit 99 KB of shared memory.
    row_bytes = padded(max(n_in, n_hidden)) * x.itemsize
    return {
        "rows": rows,
        "factors": factors,
        "mlps": mlps,
        "n_in": n_in,
        "n_hidden": n_hidden,
        "n_out": n_out,
        "ROWS": 64 if row_bytes <= 64 else 32 if row_bytes <= 256 else 16,
        "IN": padded(n_in),
        "HIDDEN": padded(n_hidden),
        "OUT": min(padded(n_out), 32 if row_bytes <= 256 else 16),
        "num_warps": 8 if padded(n_in) * padded(n_hidden) > 4096 else 4,
        "num_stages": 1,  # a pipeline could read a slot before the rows before have written it
    }


def forward(
    *,
    x: Tensor,
    change: Tensor | None,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    b2: Tensor,
    y: Tensor,
    total: Tensor | None,
    adds_y: bool,
) -> None:
    """y is the MLPs of x + change. `total` is that sum, and with `adds_y` y besides."""
    sizes = _checked_sizes(x, change, w1, b1, w2, b2, y)
    require(x, x.dtype, y.shape if adds_y else x.shape, total=total)
    require(x, x.dtype, x.shape, total=total)
    if programs := triton.cdiv(len(x), sizes["ROWS"]) * len(w1):
        forward_kernel[(programs,)](
            x=x, change=change, w1=w1, b1=b1, w2=w2, b2=b2, y=y, total=total, ADDS_Y=adds_y, **sizes
        )


def backward(
    *,
    x: Tensor,
    change: Tensor | None,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    b2: Tensor,
    y: Tensor,
    dy: Tensor,
    dtotal: Tensor | None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The gradient of x + change, with `dtotal` added, and the weights' as sums by part."""
    sizes = _checked_sizes(x, change, w1, b1, w2, b2, y)
    require(x, x.dtype, y.shape, dy=dy)
    require(x, x.dtype, x.shape, dtotal=dtotal)
    rows, factors, _ = x.shape
    parts = max(min(triton.cdiv(rows, sizes["ROWS"]), PROGRAMS // factors), 1)
    weights, dx = {"w1": w1, "b1": b1, "w2": w2, "b2": b2}, x.new_empty(x.shape)
    if rows == 0:
        return dx, {name: t.new_zeros(parts, *t.shape) for name, t in weights.items()}
    sums = {name: t.new_empty(parts, *t.shape) for name, t in weights.items()}
    backward_kernel[(parts * factors,)](
        x=x,
        change=change,
        w1=w1,
        b1=b1,
        w2=w2,
        y=y,
        dy=dy,
        dtotal=dtotal,
        dx=dx,
        dw1=sums["w1"],
        db1=sums["b1"],
        dw2=sums["w2"],
        db2=sums["b2"],
        parts=parts,
        **sizes,
    )
    return dx, sums
