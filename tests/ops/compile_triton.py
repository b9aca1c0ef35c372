"""Compiles every Triton kernel for sm_90, with the arguments that the ops really pass.

Run as a program, since Triton chooses between compiling and interpreting on import.
"""

import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from daga_fast import kernels, ops
from daga_fast.runtime import GpuBackend, backends

compiled = set()


def compile_only(kernel, grid):
    def run(*args, **kwargs):
        binary = kernel.warmup(*args, grid=grid, **kwargs)
        assert binary.asm["cubin"]
        assert binary.metadata.shared <= 99 << 10, "more shared memory than an Ada GPU has"
        compiled.add(kernel.fn.__name__)

    return run


def run_ops(dtype, rows, width, items):
    def floats(*shape, dtype=torch.float32):
        return torch.zeros(shape, dtype=dtype, requires_grad=True)

    factors, ids = min(rows, 2), torch.zeros(rows, dtype=torch.int64)
    weights = [floats(factors, *shape) for shape in [(width, width), (width,)] * 2]
    ops.factor_mlp(floats(rows, factors, width, dtype=dtype), *weights).sum().backward()
    catalog = floats(rows, width, dtype=dtype), floats(items, width)
    bias, lists, options = None, (ids,), {}
    if rows > 1:
        bias, lists, options = floats(items), (ids, torch.arange(rows + 1)), {"rows": ids}
    ops.catalog_cross_entropy(*catalog, bias, *lists, **options).sum().backward()
    ops.catalog_topk(*catalog, bias, 2, *lists, **options, boosts=ids.float() if rows > 1 else None)


if __name__ == "__main__":
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.__getitem__ = compile_only
    backend = backends.BACKENDS[torch.device("cpu")] = GpuBackend(torch.device("cpu"))
    backend.missing, backend.selected, backend.capturing = {}, nullcontext, lambda: False
    run_ops(torch.bfloat16, 100, ops.mlp.GPU_WIDTH, 300)
    run_ops(torch.float16, 100, 24, 300)
    run_ops(torch.float32, 1, 1, 1)  # Triton makes a constant of any argument that is 1
    sources = "".join(p.read_text() for p in Path(kernels.__file__).parent.glob("*.py"))
    sys.exit(len(compiled) != sources.count("_kernel("))
