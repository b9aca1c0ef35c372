"""An optimizer for huge tables with sparse gradients."""

from typing import Any

import torch

from .base import Optimizer

_DECAY = 0.999


class RowRMSprop(Optimizer):
    """Adam's step size with no momentum and one second moment for each row.

    torch's SparseAdam holds two copies of the table, which at millions of items is most of the
    memory. A row's moment decays for the steps that skipped it, as dense Adam's would.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None:
                    self._update(table, table.grad.coalesce(), group["lr"], _DECAY)

    def _update(self, table: torch.Tensor, grad: torch.Tensor, rate: float, decay: float) -> None:
        state = self.state[table]
        if not state:
            state.update(
                step=torch.zeros((), dtype=torch.float32), moment=table.new_zeros(len(table))
            )
            state["updated"] = torch.zeros_like(state["moment"])
        state["step"] += 1
        step, rows, values = float(state["step"]), grad.indices()[0], grad.values()
        flat = values.view(len(rows), table[0].numel())
        squares = torch.linalg.vector_norm(flat, dim=1).square() / flat.shape[1]
        moment = state["moment"][rows] * decay ** (step - state["updated"][rows])
        state["moment"][rows] = moment.add_(squares, alpha=1 - decay)
        state["updated"][rows] = step
        flat *= (-rate / ((moment / (1 - decay**step)).sqrt() + 1e-8))[:, None]
        table.index_add_(0, rows, values)
