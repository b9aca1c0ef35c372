"""Adds Adam to the self-check, with every op's gradients on their fused way into it."""

import torch
from torch import Tensor

from ..ops import selfcheck
from ..ops.selfcheck import compare
from ..ops.selfcheck.cases import CASES, Case, Inputs
from ..runtime import backend_of
from .fused_adam import Adam

_RATE, _BETA1, _BETA2, _EPSILON = 0.125, 0.9, 0.999, 1e-8


def training_cases(draw: Inputs, device: torch.device, dtype: torch.dtype) -> list[Case]:
    """One for each op that has a kernel and parameters to train."""
    backend = backend_of(device)
    ops = [op for op in CASES if op != "catalog_topk" and not backend.declines(op, dtype)]
    trained = [[case for case in CASES[op](draw) if case.parameters] for op in ops]
    return [cases[-1] for cases in trained if cases]


def adam_errors(cases: list[Case], device: torch.device, dtype: torch.dtype) -> compare.Errors:
    """Two steps on one gradient, the first at a rate of zero. The forward error is that of the
    change to the weights, and the backward error that of the moments."""
    calls = [(case, compare.arguments(case, device, dtype)) for case in cases]
    weights = [given[name] for case, given in calls for name in case.parameters]
    # One that no op reads, so that there is a step even where no op has a kernel.
    weights.append(spare := Inputs().floats(5, 7).to(device).requires_grad_())

    def loss() -> Tensor:
        outputs = [spare, *(case.op(**given) for case, given in calls)]
        return torch.stack([(out * compare.pull(out)).float().sum() for out in outputs]).sum()

    def exact(tensor: Tensor) -> Tensor:
        return tensor.detach().to("cpu", torch.float64)

    before, optimizer = list(map(exact, weights)), Adam(weights, _RATE)
    group = optimizer.param_groups[0]
    with torch.enable_grad():
        gradients = list(map(exact, torch.autograd.grad(loss(), weights)))
        for rate in (0.0, _RATE):
            group["lr"] = group["lr"].fill_(rate) if torch.is_tensor(group["lr"]) else rate
            optimizer.zero_grad()
            optimizer.descend(loss())

    states = [optimizer.state[weight] for weight in weights]
    means = [exact(state["exp_avg"]) / (1 - _BETA1**2) for state in states]
    sizes = [(exact(state["exp_avg_sq"]) / (1 - _BETA2**2)).sqrt() for state in states]
    # From its own moments, since a gradient near zero leaves the step's sign to rounding.
    steps = [-_RATE * mean / (size + _EPSILON) for mean, size in zip(means, sizes, strict=True)]
    changes = [exact(weight) - old for weight, old in zip(weights, before, strict=True)]
    return compare.Errors(
        forward=compare.distance(changes, steps),
        backward=compare.distance(means + sizes, gradients + [g.abs() for g in gradients]),
    )


def _check(device: torch.device, dtype: torch.dtype) -> compare.Errors:
    return adam_errors(training_cases(Inputs(), device, dtype), device, dtype)


selfcheck.CHECKS["adam"] = _check
