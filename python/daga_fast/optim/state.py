"""What one step of Adam is given, as the kernels read it."""

from typing import Generic, NamedTuple, TypeVar

from torch import Tensor

from ..ops.history import BagGradient

F = TypeVar("F")


class AdamState(NamedTuple):
    """All of one parameter that a step changes."""

    values: Tensor
    mean: Tensor
    square: Tensor
    steps: Tensor  # taken so far, as one float32
    rate: float | Tensor  # on a GPU a tensor, which a CUDA graph reads anew in each replay


class Update(NamedTuple):
    state: AdamState
    grad: Tensor


class HistoryUpdate(NamedTuple):
    """Of a table that only `history_bag` read."""

    state: AdamState
    factors: BagGradient


class CatalogUpdate(NamedTuple, Generic[F]):
    """Of a table that only `catalog_cross_entropy` read, and of its bias if that trains."""

    state: AdamState
    bias: AdamState | None
    factors: F  # the device's SoftmaxGradient
