"""Functions of single numbers that several kernels share."""

import triton
import triton.language as tl


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    small = tl.exp(-2 * tl.abs(x))
    far = (1 - small) / (1 + small)
    square = x * x  # near zero 1 - small cancels, and the series is exact to float32
    near = x * (1 + square * (-1 / 3 + square * (2 / 15 - square * (17 / 315))))
    return tl.where(square < 0.02, near, tl.where(x < 0, -far, far))


@triton.jit
def _scramble(x: tl.tensor) -> tl.tensor:
    x = (x ^ (x >> 16)) * 0x21F0AAAD
    x = (x ^ (x >> 15)) * 0x735A2D97
    return x ^ (x >> 15)


@triton.jit
def dropout(
    tile: tl.tensor, seed: tl.tensor, i: tl.tensor, j: tl.tensor, cut: int, gain: float
) -> tl.tensor:
    """For rows i and columns j, with the bits of csrc/shared/random.h. `cut` is out of 2^24."""
    if seed is not None:
        key = tl.load(seed)
        stream = _scramble(i.to(tl.uint32) ^ key.to(tl.uint32)) + (key >> 32).to(tl.uint32)
        bits = _scramble(_scramble(stream)[:, None] ^ j.to(tl.uint32)[None, :])
        tile = tl.where((bits >> 8).to(tl.int32) >= cut, tile * gain, 0.0)
    return tile
