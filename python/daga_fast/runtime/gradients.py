"""What an op's backward pass returns, and a backward pass that leaves some of it in factors."""

from collections.abc import Container, Iterator
from typing import Any, NamedTuple, Protocol

from torch import Tensor


class Factors(Protocol):
    """The gradients of an op's parameters one step short of being formed. An optimizer that knows
    the kind can take that step inside its own, so that the gradients never reach memory."""

    def finish(self) -> dict[str, Tensor]:
        """The gradients, by the name of their input."""


class Gradients(NamedTuple):
    finished: dict[str, Tensor]  # by the name of their input
    factors: Factors | None = None  # of the other inputs' gradients

    def finish(self) -> dict[str, Tensor]:
        return self.finished if self.factors is None else self.finished | self.factors.finish()


class PartialSums(NamedTuple):
    """Gradients that are still to be summed over their first dimension."""

    parts: dict[str, Tensor]

    def finish(self) -> dict[str, Tensor]:
        return {
            name: t.squeeze(0) if t.shape[0] == 1 else t.sum(0) for name, t in self.parts.items()
        }


class Factored(NamedTuple):
    parameters: dict[str, Tensor]  # those that train, by the name of their input
    factors: Factors


def backward_to_factors(
    loss: Tensor, grad: Tensor, parameter_ids: Container[int]
) -> list[Factored]:
    """`loss.backward(grad)`, except that an op whose parameters are all among the given ones may
    return their gradients here as factors instead of adding them to `.grad`."""
    found: list[Factored] = []
    calls = [
        node
        for node in _nodes(loss)
        if hasattr(node, "trained_parameters")
        and all(id(p) in parameter_ids for p in node.trained_parameters().values())
    ]
    for call in calls:
        call.take_factors = found.append
    try:
        loss.backward(grad)
    finally:
        for call in calls:  # factors lead back to their node, in a cycle that gc cannot see
            del call.take_factors
    return found


def _nodes(loss: Tensor) -> Iterator[Any]:
    """Each node of the autograd graph. That of an op's call is the `ctx` of its function."""
    waiting: list[Any] = [loss.grad_fn]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
            yield node
