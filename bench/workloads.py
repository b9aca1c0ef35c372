"""The shapes and data that the benchmarks run on."""

import os
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from daga_fast.data import generate, load
from daga_fast.runtime.backends import native_bfloat16

from .conftest import DEVICE

DTYPE = torch.bfloat16 if native_bfloat16(DEVICE) else torch.float32
GENERATED = 8643, 25_081, 20_000, 55  # users, items, groups and history, like Weeplaces


@dataclass(frozen=True)
class Shape:
    """The paper's sizes, on Weeplaces."""

    groups: int = 256
    sizes: str = "real"
    width: int = 192
    items: int = 25_081
    dtype: torch.dtype = DTYPE

    def __str__(self):
        changed = [f.name for f in fields(self)[:-1] if getattr(self, f.name) != f.default]
        what = f"with {changed[0]} {getattr(self, changed[0])}" if changed else "paper sizes"
        return f"{what}, {str(self.dtype).removeprefix('torch.')}"

    def offsets(self):
        rng = np.random.default_rng(0)
        sizes = {
            "real": np.minimum(1 + rng.zipf(2.3, self.groups), 34),  # mean 2.9, like Weeplaces
            "uniform": rng.integers(1, 33, self.groups),
            "heavy-tailed": np.minimum(rng.zipf(1.7, self.groups), 1000),
        }[self.sizes]
        return torch.tensor([0, *sizes], device=DEVICE).cumsum(0)

    def floats(self, *shape, scale=1.0, dtype=None):
        values = torch.randn(shape, device=DEVICE).mul_(scale)
        return values.to(dtype or self.dtype).requires_grad_()


AXES = {
    "groups": (1, 4096, 65_536),
    "sizes": ("uniform", "heavy-tailed"),
    "width": (64, 512),
    "items": (1500, 2_000_000),
}


def shapes(*axes):
    """The paper's sizes in both precisions, and with --sweep one axis changed at a time."""
    usual = [pytest.param(Shape(dtype=dtype)) for dtype in dict.fromkeys([DTYPE, torch.float32])]
    changed = [replace(Shape(), **{axis: value}) for axis in axes for value in AXES[axis]]
    swept = [pytest.param(shape, marks=pytest.mark.sweep) for shape in changed]
    return pytest.mark.parametrize("shape", usual + swept, ids=str)


def backward_of(function, *leaves):
    """Forward plus backward."""
    grads = []

    def run():
        out = function(*leaves)
        grads[:] = grads or [torch.randn_like(out)]
        return torch.autograd.grad(out, leaves, grads[0])

    return run


def graphed(run):
    """`run` as one CUDA graph."""
    if DEVICE.type != "cuda":
        pytest.skip("needs a GPU")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    with torch.cuda.graph(graph, stream=stream):
        run()
    return graph.replay


@cache
def weeplaces():
    """The real set from $DAGA_FAST_DATA if it is there, else generated data of its size."""
    folder = Path(os.environ.get("DAGA_FAST_DATA", "."), "weeplaces")
    if folder.is_dir():
        return "Weeplaces", load(folder)
    return "generated", load(generate.interactions(*GENERATED))
