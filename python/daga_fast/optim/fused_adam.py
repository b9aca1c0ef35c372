"""Adam on the fused table step."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..runtime.backend import Backend
from ..runtime.backends import backend_of
from ..runtime.gradients import Factored, backward_to_factors
from .base import Optimizer
from .cpu import CpuTableStep
from .gpu import GpuTableStep
from .row_adam import RowAdam
from .table_step import AdamState, FactoredUpdate, TableStep, Update


class Adam(Optimizer):
    """`torch.optim.Adam` with its default betas, for contiguous float32 parameters on
    one device. On a GPU its rate is a tensor, which a CUDA graph reads anew in each replay."""

    def __init__(
        self,
        parameters: Iterable[torch.nn.Parameter],
        rate: float,
        epsilon: float = 1e-8,
        by_row: RowAdam | None = None,
    ) -> None:
        """`by_row` has the model's other parameters. `descend` hands it their factors."""
        super().__init__(parameters, rate)
        self.epsilon, self._by_row = epsilon, by_row
        if not self.takes(self.parameters):
            raise ValueError("Adam takes contiguous float32 parameters on one device")
        self._ids, first = set(map(id, self.parameters)), self.parameters[0]
        self._all_ids = self._ids | set(map(id, by_row.parameters if by_row else ()))
        backend = backend_of(first.device)
        on_cpu: Callable[[Backend], TableStep] = CpuTableStep
        self._table_step = backend.choose(cpu=on_cpu, gpu=GpuTableStep)(backend)
        self._loss_grad = first.new_ones(())  # which `backward` would fill in every step
        self._expects_factors = True
        if first.is_cuda:
            self.param_groups[0]["lr"] = first.new_full((), rate)

    @staticmethod
    def takes(tensors: Sequence[Tensor]) -> bool:
        device = tensors[0].device
        return device.type in ("cpu", "cuda") and all(
            t.device == device and t.dtype == torch.float32 and t.is_contiguous() for t in tensors
        )

    def descend(self, loss: Tensor) -> None:
        """`loss.backward()` and `step()` in one. Some gradients are never stored in `.grad`."""
        grad = self._loss_grad.expand_as(loss)
        if not self._expects_factors:
            loss.backward(grad)
            return self._step([])
        factored = backward_to_factors(loss, grad, self._all_ids)
        uses = Counter(id(p) for one in factored for p in one.parameters.values())
        fused, by_row = [], []
        for one in factored:
            alone = all(uses[id(p)] == 1 and p.grad is None for p in one.parameters.values())
            own = self._ids.issuperset(map(id, one.parameters.values()))
            if alone and own and self._table_step.takes(one):
                fused.append(one)
            elif alone and self._by_row and self._by_row.takes(one):
                by_row.append(partial(self._by_row.step_from, one))
            else:
                grads = one.factors.finish()
                for name, p in one.parameters.items():
                    p.grad = grads[name] if p.grad is None else p.grad + grads[name]
        self._expects_factors = bool(fused or by_row)  # looking for them takes time
        for step in by_row:
            step()
        self._step(fused)

    def step(self, closure: Any = None) -> Any:
        self._step([])

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for p, state in self.state.items():
            shapes = {name: t.shape for name, t in state.items() if self.takes([t])}
            if shapes != {"step": (), "exp_avg": p.shape, "exp_avg_sq": p.shape}:
                raise InputError("the checkpoint's optimizer state does not fit the model")

    def _step(self, fused: list[Factored]) -> None:
        updates = [
            Update(self._state_of(p), p.grad.contiguous())
            for p in self.parameters
            if p.grad is not None
        ]
        factored = [
            FactoredUpdate({name: self._state_of(p) for name, p in parameters.items()}, factors)
            for parameters, factors in fused
        ]
        moved = [update.state.values for update in updates]
        moved += [p for one in fused for p in one.parameters.values()]
        torch.autograd.graph.increment_version(moved)
        self._table_step(factored, updates, self.param_groups[0]["lr"])

    def _state_of(self, p: Tensor) -> AdamState:
        if not (state := self.state[p]):
            state.update(exp_avg=torch.zeros_like(p), exp_avg_sq=torch.zeros_like(p))
            state["step"] = p.new_zeros(())
        return AdamState(p, state["exp_avg"], state["exp_avg_sq"], state["step"], self.epsilon)
