"""Adam on a CPU, in which the large tables take their step during the backward pass.

Adam on a table is bound by memory. Inside the kernel that makes the table's gradient, that gradient
never leaves the cache, and the rest of the traffic hides behind arithmetic.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..ops._postpone import AdamStep, postponing
from ..runtime.backends import BACKENDS


class CpuAdam(torch.optim.Optimizer):
    """`torch.optim.Adam` with its default betas and epsilon, for dense float32 parameters."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], rate: float) -> None:
        super().__init__(parameters, {"lr": rate})
        self._own = self.param_groups[0]["params"]
        if not all(map(_dense_float, self._own)):
            raise ValueError("CpuAdam takes contiguous float32 parameters on the CPU")

    def descend(self, loss: Tensor) -> None:
        """`loss.backward()` and `step()` in one. A table's gradient may never be stored."""
        with postponing(self._own) as postponed:
            loss.backward()
        uses = Counter(id(p) for one in postponed for p in one.parameters)

        def step_of(table: Tensor) -> AdamStep:
            """No step for a table that has other gradients too."""
            if uses[id(table)] > 1 or table.grad is not None:
                return AdamStep()
            torch.autograd.graph.increment_version(table)
            return self._step_of(table)

        work = [(one, step_of(one.parameters[0])) for one in postponed]
        while work:
            (parameters, compute, as_rider), step = work.pop(0)
            riders = []
            if work and not as_rider:
                other, other_step = work[-1]
                table = other_step.values
                if other.as_rider and table is not None and table.shape == parameters[0].shape:
                    riders.append(other.as_rider(work.pop()[1]))
            grads, stepped = compute(step, *riders), step.values is not None
            for p, grad in zip(parameters[stepped:], grads[stepped:], strict=False):
                p.grad = grad if p.grad is None else grad.add_(p.grad)
        self._step_the_rest()

    def step(self, closure: Any = None) -> Any:
        self._step_the_rest()

    def _step_the_rest(self) -> None:
        if moved := [p for p in self._own if p.grad is not None]:
            torch.autograd.graph.increment_version(moved)
            columns = [(self._step_of(p), p.grad.contiguous(), p.numel()) for p in moved]
            BACKENDS["cpu"].launch("adam", moved[0], *zip(*columns, strict=True))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for p, state in self.state.items():
            shapes = {name: t.shape for name, t in state.items() if _dense_float(t)}
            if shapes != {"step": (), "exp_avg": p.shape, "exp_avg_sq": p.shape}:
                raise InputError("the checkpoint's optimizer state does not fit the model")

    def _step_of(self, p: Tensor) -> AdamStep:
        if not (state := self.state[p]):
            state.update(exp_avg=torch.zeros_like(p), exp_avg_sq=torch.zeros_like(p))
            state["step"] = p.new_zeros(())
        rate = self.param_groups[0]["lr"]
        return AdamStep(p, state["exp_avg"], state["exp_avg_sq"], state["step"], rate)


def _dense_float(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and tensor.is_contiguous()
