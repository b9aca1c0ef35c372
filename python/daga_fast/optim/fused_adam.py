"""Adam, in which the large tables take their step straight from the factors of their gradients.

Adam on a table is bound by memory. Inside the kernel that forms the table's gradient, that gradient
is never stored, and the rest of the traffic hides behind arithmetic.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..ops.catalog_loss.cpu import SoftmaxGradient
from ..ops.history import BagGradient
from ..runtime import CpuBackend, backend_of
from ..runtime.gradients import Factored, backward_to_factors
from .cpu import table_step
from .state import AdamState, CatalogUpdate, HistoryUpdate, Update


class Adam(torch.optim.Optimizer):
    """`torch.optim.Adam` with its default betas and epsilon, for contiguous float32 parameters."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], rate: float) -> None:
        super().__init__(parameters, {"lr": rate})
        self._own = self.param_groups[0]["params"]
        if not all(map(_is_plain_float32, self._own)):
            raise ValueError("Adam takes contiguous float32 parameters on the CPU")
        self._ids = set(map(id, self._own))
        self._one = self._own[0].new_ones(())
        self._expects_factors = True

    def descend(self, loss: Tensor) -> None:
        """`loss.backward()` and `step()` in one. Some gradients are never stored in `.grad`."""
        if not self._expects_factors:
            loss.backward()
            return self._step([])
        factored = backward_to_factors(loss, self._one.expand_as(loss), self._ids)
        self._expects_factors = any(map(self._fuses, factored))  # looking for them takes time
        uses = Counter(id(p) for one in factored for p in one.parameters.values())
        fused = []
        for one in factored:
            alone = all(uses[id(p)] == 1 and p.grad is None for p in one.parameters.values())
            if alone and self._fuses(one):
                fused.append(one)
                continue
            grads = one.factors.finish()
            for name, p in one.parameters.items():
                p.grad = grads[name] if p.grad is None else grads[name].add_(p.grad)
        self._step(fused)

    def step(self, closure: Any = None) -> Any:
        self._step([])

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for p, state in self.state.items():
            shapes = {name: t.shape for name, t in state.items() if _is_plain_float32(t)}
            if shapes != {"step": (), "exp_avg": p.shape, "exp_avg_sq": p.shape}:
                raise InputError("the checkpoint's optimizer state does not fit the model")

    def _fuses(self, one: Factored) -> bool:
        if isinstance(one.factors, SoftmaxGradient):
            return "weight" in one.parameters
        return isinstance(one.factors, BagGradient)

    def _step(self, fused: list[Factored]) -> None:
        moved = [p for p in self._own if p.grad is not None]
        others = [Update(self._state_of(p), p.grad.contiguous()) for p in moved]
        catalogs, histories = [], []
        for parameters, factors in fused:
            moved += parameters.values()
            states = {name: self._state_of(p) for name, p in parameters.items()}
            if isinstance(factors, BagGradient):
                histories.append(HistoryUpdate(states["table"], factors))
            elif isinstance(factors, SoftmaxGradient):
                catalogs.append(CatalogUpdate(states["weight"], states.get("bias"), factors))
        torch.autograd.graph.increment_version(moved)
        backend = backend_of(self._one.device)
        assert isinstance(backend, CpuBackend)
        table_step(backend, catalogs, histories, others)

    def _state_of(self, p: Tensor) -> AdamState:
        if not (state := self.state[p]):
            state.update(exp_avg=torch.zeros_like(p), exp_avg_sq=torch.zeros_like(p))
            state["step"] = p.new_zeros(())
        rate = self.param_groups[0]["lr"]
        return AdamState(p, state["exp_avg"], state["exp_avg_sq"], state["step"], rate)


def _is_plain_float32(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and tensor.is_contiguous()
