"""An optimizer for tables of which a step touches few rows."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..ops.history import SparseBagGradient
from ..ops.sparse_rows import RowGradient
from ..runtime import backend_of
from ..runtime.gradients import Factored
from .base import Optimizer

_DECAY = 0.999


class RowState(NamedTuple):
    """Of one table, in a step that has been counted."""

    values: Tensor
    moment: Tensor  # [rows]
    updated: Tensor  # [rows]: the last step that touched each
    step: float
    rate: float
    decay: float = _DECAY


class RowRMSprop(Optimizer):
    """Adam's step size on the touched rows, with no momentum and one second moment for each row.

    torch's SparseAdam holds two copies of the table, which at millions of items is most of the
    memory. A row's moment decays for the steps that skipped it, as dense Adam's would.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for table in self.parameters:
            if table.grad is not None:
                _update(self._advance(table), table.grad.coalesce())

    def takes(self, factored: Factored) -> bool:
        """Whether `step_from` can start from these factors. Its kernels are the CPU's."""
        tables = factored.parameters.values()
        own = all(any(table is p for p in self.parameters) for table in tables)
        plain = all(t.is_cpu and t.dtype == torch.float32 and t.is_contiguous() for t in tables)
        if isinstance(factored.factors, RowGradient):
            return own and plain and factored.parameters.keys() == {"weight", "bias"}
        return own and plain and isinstance(factored.factors, SparseBagGradient)

    def step_from(self, factored: Factored) -> None:
        """The step of tables that have no other gradient, without forming theirs."""
        states = {name: self._advance(table) for name, table in factored.parameters.items()}
        torch.autograd.graph.increment_version(factored.parameters.values())
        factors, backend = factored.factors, backend_of(torch.device("cpu"))
        if isinstance(factors, SparseBagGradient):
            backend.launch("history_row_step", table=states["table"], factors=factors.bags)
        elif isinstance(factors, RowGradient):
            backend.launch(
                "entries_row_step", table=states["weight"], bias=states["bias"], factors=factors
            )

    def _advance(self, table: Tensor) -> RowState:
        if not (state := self.state[table]):
            state.update(moment=table.new_zeros(len(table)), updated=table.new_zeros(len(table)))
            state["step"] = torch.zeros((), dtype=torch.float32)
        state["step"] += 1
        step, rate = float(state["step"]), self.param_groups[0]["lr"]
        return RowState(table, state["moment"], state["updated"], step, rate)


def _update(state: RowState, grad: Tensor) -> None:
    rows, values, decay = grad.indices()[0], grad.values(), state.decay
    flat = values.view(len(rows), state.values[0].numel())
    squares = torch.linalg.vector_norm(flat, dim=1).square() / flat.shape[1]
    moment = state.moment[rows] * decay ** (state.step - state.updated[rows])
    state.moment[rows] = moment.add_(squares, alpha=1 - decay)
    state.updated[rows] = state.step
    flat *= (-state.rate / ((moment / (1 - decay**state.step)).sqrt() + 1e-8))[:, None]
    state.values.index_add_(0, rows, values)
