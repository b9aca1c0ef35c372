"""Small Triton kernels for the stand-in's own tests."""

import triton
import triton.language as tl


@triton.jit
def fill_kernel(out, count):
    i = tl.arange(0, 16)
    tl.store(out + i, 1.0, i < count)


@triton.jit
def bfloat16_kernel(x, product, square):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    narrow = tl.load(x + at).to(tl.bfloat16)
    tl.store(product + at, tl.dot(narrow, narrow))
    tl.store(square + at, narrow * narrow - narrow)
