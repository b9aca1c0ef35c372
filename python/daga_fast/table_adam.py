"""A backward pass in which the large tables take their Adam step at once.

Adam on a table is bound by memory. Inside the kernel that makes the table's gradient, that gradient
never leaves the cache, and the rest of the traffic hides behind arithmetic.
"""

import math
from collections import Counter

import torch
from torch import Tensor

from .ops._postpone import AdamStep, postponing


def backward(loss: Tensor, optimizer: torch.optim.Optimizer) -> None:
    """`loss.backward()`, after which `optimizer.step()` gives the usual result. A table that has
    taken its step is left with no gradient, so the optimizer passes over it."""
    groups = {
        p: group
        for group in optimizer.param_groups
        if isinstance(optimizer, torch.optim.AdamW) and _plain(group)
        for p in group["params"]
        if p.dtype == torch.float32 and p.is_contiguous() and optimizer.state.get(p)
    }
    with postponing(groups) as postponed:
        loss.backward()
    uses = Counter(p for one in postponed for p in one.parameters)
    for parameters, compute in postponed:
        table = parameters[0]
        whole = uses[table] == 1 and table.grad is None
        grads = compute(_next(table, optimizer.state[table], groups[table]) if whole else AdamStep())
        for p, grad in zip(parameters[whole:], grads[whole:], strict=False):
            p.grad = grad if p.grad is None else grad.add_(p.grad)


def _plain(group: dict) -> bool:
    return not (group["weight_decay"] or group["amsgrad"] or group["maximize"])


def _next(table: Tensor, state: dict, group: dict) -> AdamStep:
    torch.autograd.graph.increment_version(table)
    step, (beta1, beta2) = float(state["step"].add_(1)), group["betas"]
    root = math.sqrt(1 - beta2**step)
    rate, epsilon = group["lr"] * root / (1 - beta1**step), group["eps"] * root
    return AdamStep(table, state["exp_avg"], state["exp_avg_sq"], beta1, beta2, rate, epsilon)
