"""One step of `RowAdam`: in plain PyTorch, and on each device from a gradient's factors."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops.history import SparseBagGradient
from ..ops.sampled_loss.gpu import TableGradient
from ..ops.sparse_rows import RowGradient
from ..runtime.backend import Backend
from ..runtime.backends import has_gpu_kernel
from ..runtime.gradients import Factored, Factors

BETA1, BETA2 = 0.9, 0.999
_GOLDEN = 40503  # of 65,536
_UPPER_HALF = -(1 << 16)


class RowState(NamedTuple):
    """Of one table, in a step that has been counted. All but `values` are int32."""

    values: Tensor
    moments: Tensor  # like `values`: the mean in the lower half of a word, the square in the upper
    updated: Tensor  # [rows]: the last step that touched each
    step: Tensor
    rate: float | Tensor
    epsilon: float


def packed(mean: Tensor, square: Tensor, step: int) -> Tensor:
    """The second moment changes by less in a step than bfloat16 can hold. So the threshold for
    rounding up moves by the golden ratio from step to step, which loses nothing on average."""
    threshold = step * _GOLDEN % (1 << 16)
    mean, square = (moment.view(torch.int32) + threshold for moment in (mean, square))
    return (square & _UPPER_HALF) | ((mean >> 16) & 0xFFFF)


def unpacked(moments: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the square."""
    return (moments << 16).view(torch.float32), (moments & _UPPER_HALF).view(torch.float32)


def plain_step(state: RowState, grad: Tensor) -> None:
    """`grad` is sparse and coalesced."""
    rows, values, step = grad.indices()[0], grad.values().float(), int(state.step)
    gap = (step - state.updated[rows]).float().view(-1, *[1] * (values.dim() - 1))
    old_mean, old_square = unpacked(state.moments[rows])
    mean = old_mean * BETA1**gap + (1 - BETA1) * values
    square = old_square * BETA2**gap + (1 - BETA2) * values.square()
    missed = old_mean * (BETA1 - BETA1**gap) / (1 - BETA1)
    spread = (square / (1 - BETA2**step)).sqrt() + state.epsilon
    change = (mean + missed) / spread * (-state.rate / (1 - BETA1**step))
    state.values.index_add_(0, rows, change.to(state.values.dtype))
    state.moments[rows] = packed(mean, square, step)
    state.updated[rows] = step


class RowStep(ABC):
    """On one device."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @abstractmethod
    def takes(self, factored: Factored) -> bool:
        """Whether the step can start from these factors. Others must be finished first."""

    @abstractmethod
    def __call__(self, states: dict[str, RowState], factors: Factors) -> None:
        """`states` are by the name of the op's input."""


class CpuRowStep(RowStep):
    """csrc/cpu/row_step.h"""

    def takes(self, factored: Factored) -> bool:
        if isinstance(factored.factors, RowGradient):
            return factored.parameters.keys() == {"weight", "bias"}
        return isinstance(factored.factors, SparseBagGradient)

    def __call__(self, states: dict[str, RowState], factors: Factors) -> None:
        if isinstance(factors, SparseBagGradient):
            self.backend.launch("history_row_step", table=states["table"], factors=factors.bags)
        elif isinstance(factors, RowGradient):
            self.backend.launch(
                "entries_row_step", table=states["weight"], bias=states["bias"], factors=factors
            )


class GpuRowStep(RowStep):
    """A gradient is added to a buffer of its table's size, with a flag for each row that it
    touches. kernels/row_adam.py steps the flagged rows, and leaves zeros in both."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._sums: dict[Tensor, Tensor] = {}  # by table
        self._flags: dict[Tensor, Tensor] = {}

    def takes(self, factored: Factored) -> bool:
        if not has_gpu_kernel("sampled_cross_entropy", self.backend.device, torch.float32):
            return False
        if isinstance(factored.factors, TableGradient):  # which adds in any order
            in_order = torch.are_deterministic_algorithms_enabled()
            return factored.parameters.keys() == {"weight", "bias"} and not in_order
        return isinstance(factored.factors, SparseBagGradient)

    def __call__(self, states: dict[str, RowState], factors: Factors) -> None:
        from ..kernels import row_adam

        tables = [state.values for state in states.values()]
        if tables[0] not in self._flags:
            self._flags[tables[0]] = tables[0].new_zeros(len(tables[0]), dtype=torch.int32)
            self._sums |= {table: torch.zeros_like(table) for table in tables}
        touched = self._flags[tables[0]]
        sums = {name: self._sums[state.values] for name, state in states.items()}
        if isinstance(factors, SparseBagGradient):
            self.backend.launch(
                "add_history_gradient",
                factors=factors.bags,
                dtable=sums["table"],
                touched=touched,
                deterministic=torch.are_deterministic_algorithms_enabled(),
            )
        elif isinstance(factors, TableGradient):
            factors.add_to(dtable=sums["weight"], dbias=sums["bias"], touched=touched)
        with torch.cuda.device(touched.device):
            for name, state in states.items():
                row_adam.step(**state._asdict(), sums=sums[name], touched=touched)
        touched.zero_()
