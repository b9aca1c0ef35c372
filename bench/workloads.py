"""The shapes that the ops are timed on, and the contenders' common parts."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pytest
import torch

from .device import DEVICE, DTYPES, name_of
from .results import OURS


@dataclass(frozen=True)
class Shape:
    """The paper's sizes, on Weeplaces."""

    groups: int = 256
    sizes: str = "real"
    width: int = 192
    items: int = 25_081
    dtype: torch.dtype = torch.float32

    @property
    def changes(self):
        sizes = [field for field in fields(self) if field.name != "dtype"]
        values = {field: getattr(self, field.name) for field in sizes}
        return [f"{field.name} {v}" for field, v in values.items() if v != field.default]

    def __str__(self):
        return f"with {', '.join(self.changes)}" if self.changes else "the paper's sizes"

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

    def race(self, race, work, contender, run, multiply_adds):
        """Enters `run` in the race of this shape, which all precisions share."""
        fields = {"precision": name_of(self.dtype), "headline": not self.changes}
        race(work, str(self), contender, run, multiply_adds=multiply_adds, **fields)


AXES = {
    "groups": (1, 4096, 65_536),
    "sizes": ("uniform", "heavy-tailed"),
    "width": (64, 512),
    "items": (1500, 2_000_000),
}


def shapes(*axes):
    """The paper's sizes in each precision, and with --sweep one axis changed at a time."""
    changed = [Shape(**{axis: value}) for axis in axes for value in AXES[axis]]
    params = [
        pytest.param(
            replace(shape, dtype=dtype),
            marks=[pytest.mark.sweep] if shape.changes else [],
            id=f"{shape}, {name_of(dtype)}",
        )
        for shape in [Shape(), *changed]
        for dtype in DTYPES
    ]
    return pytest.mark.parametrize("shape", params)


def contenders(*rivals, swept=()):
    """`swept` rivals run with --sweep alone: they are slow to set up, and have led on no CPU."""
    marks = [pytest.mark.sweep] if DEVICE.type == "cpu" else []
    extra = [pytest.param(rival, marks=marks) for rival in swept]
    return pytest.mark.parametrize("contender", [OURS, *rivals, *extra])


def variant(contender, function):
    return torch.compile(function, dynamic=False) if "compiled" in contender else function


def backward_of(function, *leaves):
    """Forward plus backward."""
    grads = []

    def run():
        out = function(*leaves)
        grads[:] = grads or [torch.randn_like(out)]
        return torch.autograd.grad(out, leaves, grads[0])

    return run
