"""What `catalog_cross_entropy`'s kernels take and give."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.buffers import empty
from ...runtime.gradients import Gradients
from ..catalog import Catalog
from ..ragged import ItemLists


class Inputs(NamedTuple):
    x: Tensor  # [rows, width]
    weight: Tensor  # [items, width]
    bias: Tensor | None
    targets: Tensor
    offsets: Tensor | None
    rows: Tensor | None
    trains: bool  # whether a backward pass may follow

    def catalog(self) -> Catalog:
        return Catalog.of(self.x, self.weight, self.bias)

    def lists(self) -> ItemLists:
        return ItemLists.of(self.targets, self.offsets, self.rows)


class Outputs(NamedTuple):
    """A CPU that trains fills the last two. They are empty otherwise."""

    losses: Tensor  # [rows]
    softmax: Tensor  # [2, rows]: each row's shift, and its sum of exp(logit - shift)
    exps: Tensor  # those exponentials, if they fit, as csrc/cpu/catalog_loss.h lays them out
    slopes: Tensor  # [rows, width]: each loss's gradient by its row


def outputs_of(x: Tensor, *, exps: int = 0, slopes: int = 0) -> Outputs:
    """With this many words of `exps`, and rows of `slopes`."""
    rows, width = x.shape
    return Outputs(
        losses=x.new_empty(rows, dtype=torch.float32),
        softmax=x.new_empty((2, rows), dtype=torch.float32),
        exps=empty(x, (exps,), torch.float32),
        slopes=empty(x, (slopes, width), torch.float32),
    )


def gradients_of_no_rows(inputs: Inputs) -> Gradients:
    dweight = inputs.x.new_zeros(inputs.weight.shape, dtype=torch.float32)
    return Gradients(
        {
            "x": torch.zeros_like(inputs.x),
            "weight": dweight,
            "bias": dweight.new_zeros(len(dweight)),
        }
    )
