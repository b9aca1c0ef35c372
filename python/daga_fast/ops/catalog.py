"""What the two catalogue ops share: rows scored against a table of items."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..runtime.buffers import contiguous
from .checks import check_count, check_floats

SCRATCH_BYTES = 64 << 20


class Catalog(NamedTuple):
    """As the kernels read it. They convert a float32 table to x's dtype on the way."""

    x: Tensor  # [rows, width]
    table: Tensor  # [items, width]
    bias: Tensor | None  # [items]

    @classmethod
    def of(cls, x: Tensor, weight: Tensor, bias: Tensor | None) -> "Catalog":
        table = contiguous(weight, x.dtype if weight.dtype == x.dtype else torch.float32)
        return cls(x.contiguous(), table, contiguous(bias, torch.float32))


def check_catalog(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    check_floats("x", x, x, "rows", "width")
    check_floats("weight", weight, x, "items", x.shape[1])
    if bias is not None:
        check_floats("bias", bias, x, weight.shape[0])
    check_count("items", weight.shape[0])


def logits(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Every score, for the references."""
    scores = x @ weight.to(x.dtype).T
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    return scores if bias is None else scores + bias
