"""The step of optim/row_step.py, for the rows of a table that are flagged."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .arguments import require
from .table_gradient import LOG_BETA1, LOG_BETA2, one_minus_exp

TILE_VALUES = 2048


@triton.jit
def step_kernel(
    values: tl.tensor,
    moments: tl.tensor,
    updated: tl.tensor,
    step: tl.tensor,
    rate: tl.tensor,
    epsilon: float,
    sums: tl.tensor,
    touched: tl.tensor,
    rows: int,
    width: int,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    r, d = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    flags = tl.load(touched + r, r < rows, other=0)
    if tl.max(flags, 0) != 0:
        at, live = r[:, None] * width + d[None, :], (flags != 0)[:, None] & (d < width)[None, :]
        now = tl.load(step)
        gap = (now - tl.load(updated + r, flags != 0, other=0)).to(tl.float32)[:, None]
        grad, words = tl.load(sums + at, live, other=0.0), tl.load(moments + at, live, other=0)
        old_mean, kept = (words << 16).to(tl.float32, bitcast=True), tl.exp(gap * LOG_BETA1)
        old_square = (words & -65536).to(tl.float32, bitcast=True)
        mean = old_mean * kept + grad * 0.1
        square = old_square * tl.exp(gap * LOG_BETA2) + grad * grad * 0.001
        missed = old_mean * (0.9 - kept) * 10
        root = tl.sqrt(one_minus_exp(now.to(tl.float32) * LOG_BETA2))
        size = tl.load(rate) * root / one_minus_exp(now.to(tl.float32) * LOG_BETA1)
        change = (mean + missed) * size / (tl.sqrt(square) + epsilon * root)
        moved = tl.load(values + at, live, other=0.0) - change
        threshold = (now.to(tl.int64) * 40503 & 0xFFFF).to(tl.int32)
        mean_bits = mean.to(tl.int32, bitcast=True) + threshold
        square_bits = square.to(tl.int32, bitcast=True) + threshold
        tl.debug_barrier()
        tl.store(values + at, moved, live)
        tl.store(moments + at, square_bits & -65536 | mean_bits >> 16 & 0xFFFF, live)
        tl.store(sums + at, 0.0, live)
        tl.store(updated + r, now, flags != 0)


def step(
    *,
    values: Tensor,
    moments: Tensor,
    updated: Tensor,
    step: Tensor,
    rate: Tensor,
    epsilon: float,
    sums: Tensor,
    touched: Tensor,
) -> None:
    """`sums` holds the gradient, and is left zero."""
    rows, width = len(values), values[0].numel()
    require(values, torch.float32, values.shape, values=values, sums=sums)
    require(values, torch.int32, values.shape, moments=moments)
    require(values, torch.int32, (rows,), updated=updated, touched=touched)
    require(values, torch.int32, (), step=step)
    require(values, torch.float32, (), rate=rate)
    padded = triton.next_power_of_2(width)
    height = max(TILE_VALUES // padded, 2)
    step_kernel[(triton.cdiv(rows, height),)](
        values=values,
        moments=moments,
        updated=updated,
        step=step,
        rate=rate,
        epsilon=epsilon,
        sums=sums,
        touched=touched,
        rows=rows,
        width=width,
        ROWS=height,
        WIDTH=padded,
    )
