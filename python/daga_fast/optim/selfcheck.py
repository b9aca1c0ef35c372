"""Adds both Adams to the self-check, with every op's gradients on their fused way into them."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..ops import history_bag, selfcheck
from ..ops.history import reference as plain_history_bag
from ..ops.sampled_loss import OwnItems, Sample, sampled_cross_entropy
from ..ops.sampled_loss import reference as plain_sampled_cross_entropy
from ..ops.selfcheck import compare
from ..ops.selfcheck.cases import CASES, ITEMS, Case, Inputs
from ..runtime import backend_of
from .fused_adam import Adam
from .row_adam import RowAdam
from .row_step import packed, unpacked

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


def sampled_errors(draw: Inputs, device: torch.device, dtype: torch.dtype) -> compare.Errors:
    """Histories, a sampled softmax and `RowAdam`, against their references on the CPU. The forward
    error is that of the losses, and the backward error that of the steps and their moments."""
    items, offsets = draw.lists(distinct=True)
    own = OwnItems(items, offsets, (draw.floats(len(items)) > 0) / 4)
    tables = [draw.floats(ITEMS, draw.width, scale=draw.width**-0.5) for _ in range(2)]
    start = [draw.floats(draw.rows, draw.width), *tables, draw.floats(ITEMS)]
    # Each step starts from these, or a moment that was rounded the other way would spoil the next.
    moments = [(draw.floats(*t.shape), draw.floats(*t.shape).abs() + 1) for t in start[1:]]
    words = [packed(mean, square, step=0) for mean, square in moments]
    last_steps = draw.ids(9, ITEMS).int()
    batches = [(draw.ids(draw.rows + 1, draw.rows) - 1, draw.distinct_ids(37)) for _ in range(2)]

    def train(device: torch.device, bag: Callable, loss: Callable) -> list[list[Tensor]]:
        weights = [torch.nn.Parameter(t.to(device, copy=True)) for t in start]
        (x, history, *table), lists = weights, OwnItems(*(t.to(device) for t in own))
        by_row = RowAdam(weights[1:], _RATE)
        rest = Adam(weights[:1], _RATE, epsilon=1.0, by_row=by_row)
        losses, found = [], []
        for rows, ids in ((rows.to(device), ids.to(device)) for rows, ids in batches):
            for weight, word in zip(weights[1:], words, strict=True):
                state = {"moments": word, "updated": last_steps, "step": last_steps.max()}
                by_row.state[weight] = {name: t.to(device, copy=True) for name, t in state.items()}
            rest.zero_grad()
            by_row.zero_grad()
            with torch.enable_grad():
                inputs = x.to(dtype) + bag(history, lists.items, lists.offsets, rows, sparse=True)
                losses.append(loss(inputs, *table, lists, rows, Sample(ids, -(ids % 3).float())))
                rest.descend(losses[-1].sum())
            by_row.step()
            found += [t for state in by_row.state.values() for t in unpacked(state["moments"])]
        changes = [now.detach().cpu() - old for now, old in zip(weights, start, strict=True)]
        return [losses, changes, found]

    got = train(device, history_bag, sampled_cross_entropy)
    want = train(torch.device("cpu"), plain_history_bag, plain_sampled_cross_entropy)
    of_losses, of_changes, of_moments = map(compare.distance, got, want)
    return compare.Errors(of_losses, max(of_changes, of_moments - torch.finfo(torch.bfloat16).eps))


selfcheck.CHECKS["adam"] = _check
selfcheck.CHECKS["sampled_cross_entropy"] = lambda device, dtype: sampled_errors(
    Inputs(), device, dtype
)
