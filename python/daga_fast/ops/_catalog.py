"""What the two catalogue ops share: rows scored against a table of items."""

import torch
from torch import Tensor

from ..runtime.backends import DTYPES
from ..runtime.registry import check_floats, dense

SCRATCH_BYTES = 64 << 20
MAX_ITEMS = 2**31 - 1


def check_catalog(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    check_floats("x", x, x, "rows", "width")
    check_floats("weight", weight, x, "items", x.shape[1])
    if bias is not None:
        check_floats("bias", bias, x, weight.shape[0])
    if weight.shape[0] > MAX_ITEMS:
        raise ValueError(f"a catalogue holds at most {MAX_ITEMS:,} items")


def operands(
    x: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """As the kernels read them. They convert a float32 table to x's dtype on the way."""
    table = dense(weight, x.dtype if weight.dtype == x.dtype else torch.float32)
    return x.contiguous(), table, dense(bias, torch.float32)


def cpu_arguments(x: Tensor, table: Tensor, bias: Tensor | None) -> tuple:
    return x, table, DTYPES[table.dtype], bias, *x.shape


def logits(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Every score, for the references."""
    scores = x @ weight.to(x.dtype).T
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    return scores if bias is None else scores + bias
