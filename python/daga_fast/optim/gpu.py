"""The table step on a GPU: kernels/table_gradient.py and csrc/cuda/adam.h."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..ops.catalog_loss.gpu import SoftmaxGradient
from ..ops.history import BagGradient
from ..runtime.backend import Backend
from ..runtime.gradients import Factored, PartialSums
from .table_step import AdamState, FactoredUpdate, TableStep, Update

_MOST_PARTS = 512  # a thread adds up its parts one by one


class Sums(NamedTuple):
    """A parameter with its gradient, which is still to be summed over `parts`."""

    state: AdamState
    sums: Tensor
    parts: int = 1
    clears: bool = False  # whether the step leaves zeros in `sums`


class GpuTableStep(TableStep):
    """An item table takes its step in the kernel that multiplies its factors. A history table's
    entries are added to a buffer that stays zero between steps. One launch does the rest."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._ticket = torch.zeros((), dtype=torch.int32, device=backend.device)
        self._zeros: dict[Tensor, Tensor] = {}  # by table

    def takes(self, factored: Factored) -> bool:
        if isinstance(factors := factored.factors, PartialSums):
            return all(0 < len(sums) <= _MOST_PARTS for sums in factors.parts.values())
        if isinstance(factors, SoftmaxGradient):
            return "weight" in factored.parameters
        return isinstance(factors, BagGradient)

    def __call__(
        self, factored: list[FactoredUpdate], updates: list[Update], rate: float | Tensor
    ) -> None:
        rate = torch.as_tensor(rate, dtype=torch.float32, device=self._ticket.device)
        rest, stepped = [Sums(state, grad) for state, grad in updates], []
        for states, factors in factored:
            if isinstance(factors, PartialSums):
                sums = factors.parts
                rest += [Sums(state, sums[name], len(sums[name])) for name, state in states.items()]
            elif isinstance(factors, BagGradient):
                rest.append(
                    Sums(states["table"], self._scatter(factors, states["table"]), clears=True)
                )
            elif isinstance(factors, SoftmaxGradient):
                dbias = self._step_items(factors, states["weight"], rate)
                stepped.append(states["weight"])
                rest += [Sums(states["bias"], dbias)] if "bias" in states else []
        rest.sort(key=lambda one: -one.parts)  # so that the slowest threads start first
        self.backend.launch("adam", updates=rest, stepped=stepped, rate=rate, ticket=self._ticket)

    def _scatter(self, factors: BagGradient, state: AdamState) -> Tensor:
        if (dtable := self._zeros.get(state.values)) is None:
            dtable = self._zeros[state.values] = torch.zeros_like(state.values)
        deterministic = torch.are_deterministic_algorithms_enabled()
        self.backend.launch(
            "add_history_gradient",
            factors=factors,
            dtable=dtable,
            touched=None,
            deterministic=deterministic,
        )
        return dtable

    def _step_items(self, factors: SoftmaxGradient, state: AdamState, rate: Tensor) -> Tensor:
        """Returns the bias's gradient."""
        from ..kernels import table_gradient

        dbias = state.values.new_empty(factors.items)
        with factors.backend.selected():
            table_gradient.adam(
                dlogits=factors.dlogits, x=factors.x, state=state, rate=rate, dbias=dbias
            )
        return dbias
