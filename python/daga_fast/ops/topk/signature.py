"""What `catalog_topk`'s kernels take and give, and its gradient."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.backend import Backend
from ...runtime.buffers import empty
from ...runtime.gradients import Gradients
from ..catalog import Catalog
from ..ragged import ItemLists


class Inputs(NamedTuple):
    x: Tensor  # [rows, width]
    weight: Tensor  # [items, width]
    bias: Tensor | None
    exclude: Tensor | None
    offsets: Tensor | None
    rows: Tensor | None
    boosts: Tensor | None
    k: int

    def catalog(self) -> Catalog:
        return Catalog.of(self.x, self.weight, self.bias)

    def lists(self) -> ItemLists | None:
        return None if self.exclude is None else ItemLists.of(self.exclude, self.offsets, self.rows)


class Outputs(NamedTuple):
    scores: Tensor  # [rows, k]
    items: Tensor  # [rows, k]


def allocate(backend: Backend, inputs: Inputs) -> Outputs:
    x, shape = inputs.x, (inputs.x.shape[0], inputs.k)
    return Outputs(scores=empty(x, shape, torch.float32), items=empty(x, shape, torch.int64))


def backward(
    backend: Backend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    """Only k items a row have a gradient, so torch's gather and scatter serve on any device."""
    x, weight, items = inputs.x, inputs.weight, outputs.items.clamp(min=0)
    grad = grads["scores"].masked_fill(outputs.items < 0, 0)
    dx = (weight[items] * grad[..., None]).sum(1).to(x.dtype)
    pulls = (x.float()[:, None] * grad[..., None]).flatten(0, 1)
    dweight = pulls.new_zeros(weight.shape).index_add_(0, items.flatten(), pulls)
    dbias = grad.new_zeros(len(weight)).index_add_(0, items.flatten(), grad.flatten())
    return Gradients({"x": dx, "weight": dweight, "bias": dbias})
