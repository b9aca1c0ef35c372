"""How far an op is from its reference, which runs on the CPU in float64."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .cases import Case, Inputs

_CPU = torch.device("cpu")
# Rounding stays below a third of these, which tests/ops/test_selfcheck.py holds.
_LIMITS = {torch.float32: 1e-4, torch.bfloat16: 0.04, torch.float16: 0.01}


class Errors(NamedTuple):
    """The largest error in any tensor, as a share of that tensor's largest value."""

    forward: float
    backward: float


class Evaluation(NamedTuple):
    outputs: list[Tensor]
    gradients: list[Tensor]


def limit(device: torch.device, dtype: torch.dtype) -> float:
    if device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32":
        return max(_LIMITS[dtype], _LIMITS[torch.float16])  # the caller has allowed as much
    return _LIMITS[dtype]


def errors(cases: Iterable[Case], device: torch.device, dtype: torch.dtype) -> Errors:
    forward, backward = 0.0, 0.0
    for case in cases:
        got = evaluate(case, case.op, device, dtype)
        want = evaluate(case, case.reference, _CPU, torch.float64)
        forward = max(forward, distance(got.outputs, want.outputs))
        backward = max(backward, distance(got.gradients, want.gradients))
    return Errors(forward, backward)


def arguments(case: Case, device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
    """Copies on the device, of which the activations and parameters take a gradient."""
    dtypes = dict.fromkeys(case.activations, dtype)
    dtypes |= dict.fromkeys(case.parameters, torch.promote_types(dtype, torch.float32))
    leaves = {
        name: tensor.to(device, dtypes[name], copy=True).requires_grad_()
        for name, tensor in (case.activations | case.parameters).items()
    }
    fixed = case.fixed.items()
    return leaves | {name: v.to(device) if isinstance(v, Tensor) else v for name, v in fixed}


def pull(output: Tensor) -> Tensor:
    """A gradient for `output`: always the same one for one shape."""
    return Inputs().floats(*output.shape).to(output)


def evaluate(
    case: Case, function: Callable[..., Any], device: torch.device, dtype: torch.dtype
) -> Evaluation:
    given = arguments(case, device, dtype)
    with torch.enable_grad():
        result = function(**given)
    outputs = list(result) if isinstance(result, tuple) else [result]
    leaves = [given[name] for name in case.activations | case.parameters]
    return Evaluation(outputs, list(torch.autograd.grad(outputs[0], leaves, pull(outputs[0]))))


def distance(got: Iterable[Tensor], want: Iterable[Tensor]) -> float:
    """Infinite for a NaN, another shape or a wrong id."""
    largest = 0.0
    for ours, exact in zip(got, want, strict=True):
        ours, exact = ours.detach().cpu(), exact.detach()
        if not exact.is_floating_point():
            error = 0.0 if ours.equal(exact) else math.inf
        elif ours.shape != exact.shape:
            error = math.inf
        else:
            error = float((ours - exact).abs().max() / exact.abs().max().clamp(min=1e-30))
        largest = max(largest, math.inf if math.isnan(error) else error)
    return largest
