"""Runs the check of each op, in each dtype, and says what it found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch

from ...runtime import backend_of
from . import compare
from .cases import CASES, Inputs

Check = Callable[[torch.device, torch.dtype], compare.Errors]


def _against_reference(op: str) -> Check:
    return lambda device, dtype: compare.errors(CASES[op](Inputs()), device, dtype)


# By the name that the backend knows a kernel by. `optim` adds its own.
CHECKS: dict[str, Check] = {op: _against_reference(op) for op in CASES}


@dataclass(frozen=True)
class Finding:
    op: str
    dtype: str
    status: Literal["passed", "wrong", "crashed", "no kernel"]
    limit: float
    errors: compare.Errors | None = None
    detail: str = ""

    @property
    def failed(self) -> bool:
        return self.status in ("wrong", "crashed")


def check_op(op: str, device: torch.device) -> list[Finding]:
    dtypes = [torch.float32, torch.bfloat16, *([torch.float16] if device.type == "cuda" else [])]
    return [_check(op, device, dtype) for dtype in dtypes]


def _check(op: str, device: torch.device, dtype: torch.dtype) -> Finding:
    backend, limit = backend_of(device), compare.limit(device, dtype)
    name = str(dtype).removeprefix("torch.")
    if reason := backend.declines(op, dtype):
        return Finding(op, name, "no kernel", limit, detail=reason)
    try:
        try:
            errors = CHECKS[op](device, dtype)
        finally:
            backend.check_faults()  # so that none is left for the next op, or for the caller
    except Exception as error:  # whatever a compiler, a driver or a kernel may raise
        detail = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        return Finding(op, name, "crashed", limit, detail=detail)
    if max(errors) <= limit:
        return Finding(op, name, "passed", limit, errors)
    detail = f"an error of {max(errors):.2g}, where rounding explains {limit:.2g} at most"
    return Finding(op, name, "wrong", limit, errors, detail)
