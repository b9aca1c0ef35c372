"""What `group_pool`'s kernels take and give."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.backend import Argument, Backend
from ...runtime.buffers import contiguous, empty
from ...runtime.gradients import Gradients, PartialSums


class Inputs(NamedTuple):
    x: Tensor  # [rows, factors, width]
    query: Tensor | None  # [factors, width]
    offsets: Tensor
    mode: str


class Outputs(NamedTuple):
    pooled: Tensor  # [groups, factors, width]
    weights: Tensor  # [rows, factors]; no rows without a query


def allocate(backend: Backend, inputs: Inputs) -> Outputs:
    x, groups = inputs.x, inputs.offsets.shape[0] - 1
    rows, factors, width = x.shape
    return Outputs(
        pooled=empty(x, (groups, factors, width)),
        weights=empty(x, (0 if inputs.query is None else rows, factors), torch.float32),
    )


def arguments(inputs: Inputs, outputs: Outputs) -> dict[str, Argument]:
    """Of both passes' kernels."""
    return {
        "x": inputs.x.contiguous(),
        "query": contiguous(inputs.query, torch.float32),
        "offsets": contiguous(inputs.offsets, torch.int64),
        "mode": inputs.mode,
        "weights": outputs.weights,
    }


def forward(backend: Backend, inputs: Inputs, outputs: Outputs) -> None:
    backend.launch("pool_forward", **arguments(inputs, outputs), pooled=outputs.pooled)


def gradients(
    backend: Backend, inputs: Inputs, outputs: Outputs, grad: Tensor, parts: int
) -> Gradients:
    """Each of `parts` runs of groups has its own sum of the query's gradient."""
    x = inputs.x
    dx, dquery = empty(x, x.shape), empty(x, (parts, *x.shape[1:]), torch.float32)
    backend.launch(
        "pool_backward",
        **arguments(inputs, outputs),
        grad=contiguous(grad, x.dtype),
        dx=dx,
        dscores=empty(outputs.weights, outputs.weights.shape),
        dquery=dquery,
    )
    return Gradients({"x": dx}, None if inputs.query is None else PartialSums({"query": dquery}))
