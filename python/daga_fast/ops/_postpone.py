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
    """`compute(step)` returns the parameters' gradients. It applies the step, if there is one, to
    the first parameter, the table, whose returned gradient is then meaningless.

    Work that waits on memory has `as_rider(step)`, which describes it. Other work can then take it
    along as `compute(step, rider)`, if both tables have one shape.
    """

    parameters: tuple[Tensor, ...]
    compute: Callable[..., tuple[Tensor, ...]]
    as_rider: Callable[[AdamStep], tuple] | None = None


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


def postpone(work: Postponed) -> bool:
    """Whether the trainer has taken the work on."""
    scope = _scope.get()
    if scope is None or not all(id(p) in scope[0] and p.requires_grad for p in work.parameters):
        return False
    scope[1].append(work)
    return True
