"""Lets the trainer put off a table's gradient, so that a CPU kernel fuses it with Adam's step."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from torch import Tensor


class AdamStep(NamedTuple):
    """The fields of AdamState in csrc/cpu/adam.h. The default is no step."""

    values: Tensor | None = None
    mean: Tensor | None = None
    square: Tensor | None = None
    steps: Tensor | None = None
    rate: float = 0.0


class Postponed(NamedTuple):
    """`compute` returns the parameters' gradients. Given a step, it applies that to the first
    parameter, the table, whose returned gradient is then meaningless."""

    parameters: tuple[Tensor, ...]
    compute: Callable[[AdamStep], tuple[Tensor, ...]]


_scope: ContextVar[tuple[set[int], list[Postponed]] | None] = ContextVar("scope", default=None)


@contextmanager
def postponing(parameters: Iterable[Tensor]) -> Iterator[list[Postponed]]:
    """Backward passes in this scope may leave these parameters' gradients in the list."""
    found: list[Postponed] = []
    token = _scope.set((set(map(id, parameters)), found))
    try:
        yield found
    finally:
        _scope.reset(token)


def postpone(compute: Callable[[AdamStep], tuple[Tensor, ...]], *parameters: Tensor | None) -> bool:
    """Whether the trainer has taken on the gradients of the parameters that are there."""
    scope, present = _scope.get(), tuple(p for p in parameters if p is not None)
    if scope is None or not all(id(p) in scope[0] and p.requires_grad for p in present):
        return False
    scope[1].append(Postponed(present, compute))
    return True
