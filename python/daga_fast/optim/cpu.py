"""The table step on a CPU: csrc/cpu/table_step.h and adam.h."""

from typing import NamedTuple

from torch import Tensor

from ..ops.catalog_loss.cpu import SoftmaxGradient
from ..ops.history import BagGradient
from ..runtime import empty
from ..runtime.backend import Backend
from ..runtime.gradients import Factored
from .table_step import AdamState, FactoredUpdate, TableStep, Update


class HistoryUpdate(NamedTuple):
    state: AdamState
    factors: BagGradient


class CpuTableStep(TableStep):
    """An item table and a history table of one shape take their steps in one pass."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def takes(self, factored: Factored) -> bool:
        if isinstance(factored.factors, SoftmaxGradient):
            return "weight" in factored.parameters
        return isinstance(factored.factors, BagGradient)

    def __call__(
        self, factored: list[FactoredUpdate], updates: list[Update], rate: float | Tensor
    ) -> None:
        updates, rate = list(updates), float(rate)
        histories = [
            HistoryUpdate(states["table"], factors)
            for states, factors in factored
            if isinstance(factors, BagGradient)
        ]
        for states, factors in factored:
            if not isinstance(factors, SoftmaxGradient):
                continue
            table = states["weight"].values
            paired = bool(histories) and histories[-1].state.values.shape == table.shape
            dbias = empty(table, (len(table),))
            self.backend.launch(
                "catalog_step",
                state=states["weight"],
                factors=factors,
                history=histories.pop() if paired else None,
                scratch=empty(table, table.shape),  # untouched for up to 512 rows
                dbias=dbias,
                rate=rate,
            )
            if "bias" in states:
                updates.append(Update(states["bias"], dbias))
        for history in histories:
            self.backend.launch("history_step", history=history, rate=rate)
        self.backend.launch("adam", updates=updates, rate=rate)
