"""Adam for tables of which a step touches few rows."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..runtime import backend_of, slow_calls
from ..runtime.backend import Backend
from ..runtime.gradients import Factored
from .base import Optimizer
from .row_step import CpuRowStep, GpuRowStep, RowState, RowStep, plain_step


class RowAdam(Optimizer):
    """Adam with its default betas, at a cost that follows the touched rows.

    A row catches up when it is next touched: its moments decay for the steps that skipped it, and
    it moves as far as its momentum would have carried it. `torch.optim.SparseAdam` does neither.
    The moments are kept in bfloat16, since at millions of items they are most of the memory.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float, epsilon: float = 1e-8) -> None:
        super().__init__(parameters, rate)
        self.epsilon, first = epsilon, self.parameters[0]
        backend = backend_of(first.device)
        on_cpu: Callable[[Backend], RowStep] = CpuRowStep
        self._row_step = backend.choose(cpu=on_cpu, gpu=GpuRowStep)(backend)
        if first.is_cuda:  # a CUDA graph reads a tensor anew in each replay
            self.param_groups[0]["lr"] = first.new_full((), rate, dtype=torch.float32)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for table in self.parameters:
            if table.grad is not None:
                if table.is_cuda:  # it waits for the device, so no CUDA graph may hold the step
                    slow_calls["row_adam"] += 1
                plain_step(self._advance(table), table.grad.coalesce())

    def takes(self, factored: Factored) -> bool:
        """Whether `step_from` can start from these factors."""
        tables = factored.parameters.values()
        own = all(any(table is p for p in self.parameters) for table in tables)
        plain = all(t.dtype == torch.float32 and t.is_contiguous() for t in tables)
        return own and plain and self._row_step.takes(factored)

    @torch.no_grad()
    def step_from(self, factored: Factored) -> None:
        """The step of tables that have no other gradient, without forming a sparse tensor."""
        states = {name: self._advance(table) for name, table in factored.parameters.items()}
        torch.autograd.graph.increment_version(factored.parameters.values())
        self._row_step(states, factored.factors)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for table, state in self.state.items():
            shapes = {name: t.shape for name, t in state.items()}
            if shapes != {"moments": table.shape, "updated": (len(table),), "step": ()}:
                raise InputError("the checkpoint's optimizer state does not fit the model")

    def _advance(self, table: Tensor) -> RowState:
        if not (state := self.state[table]):
            shapes = {"moments": table.shape, "updated": (len(table),), "step": ()}
            state |= {
                name: table.new_zeros(size, dtype=torch.int32) for name, size in shapes.items()
            }
        state["step"] += 1
        return RowState(table, **state, rate=self.param_groups[0]["lr"], epsilon=self.epsilon)
