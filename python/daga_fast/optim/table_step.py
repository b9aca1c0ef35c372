"""The fused table step: Adam's step for every parameter, in which the tables take theirs straight
from the factors of their gradients.

Adam on a table is bound by memory. Inside the kernel that forms the table's gradient, that gradient
is never stored, and the rest of the traffic hides behind arithmetic.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from ..runtime.gradients import Factored, Factors


class AdamState(NamedTuple):
    """Of one parameter."""

    values: Tensor
    mean: Tensor
    square: Tensor
    steps: Tensor  # taken so far, as one float32
    epsilon: float


class Update(NamedTuple):
    state: AdamState
    grad: Tensor


class FactoredUpdate(NamedTuple):
    """Of the parameters of one op's call, which have no other gradient."""

    states: dict[str, AdamState]  # by the name of the op's input
    factors: Factors


class TableStep(ABC):
    """On one device."""

    @abstractmethod
    def takes(self, factored: Factored) -> bool:
        """Whether the step can start from these factors. Others must be finished first."""

    @abstractmethod
    def __call__(
        self, factored: list[FactoredUpdate], updates: list[Update], rate: float | Tensor
    ) -> None: ...
