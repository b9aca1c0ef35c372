"""Cross-entropy of an exact softmax over the whole catalogue (DAGA's Eq. 8-9)."""

import torch
from torch import Tensor

from ...runtime.backends import falls_back
from ...runtime.operator import Operator
from ..autocast import autocast
from ..catalog import check_catalog
from ..ragged import check_lists
from . import cpu, gpu
from .plain import reference
from .signature import Inputs, Outputs

__all__ = ["catalog_cross_entropy", "reference"]

_OPERATOR = Operator(
    "catalog_cross_entropy",
    Inputs,
    Outputs,
    activations=["x"],
    parameters=["weight", "bias"],
    results=["losses"],
    saved=["softmax", "exps", "slopes"],
    cpu=cpu.KERNELS,
    gpu=gpu.KERNELS,
)


def catalog_cross_entropy(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    offsets: Tensor | None = None,
    *,
    rows: Tensor | None = None,
) -> Tensor:
    """Each row's loss under softmax(x @ weight.T + bias), against equal shares of its targets.

    Args:
        x: [rows, width]. Its dtype is the precision of the products.
        weight, bias: [items, width] and [items].
        targets: the lists of item ids, end to end. A repeated id counts each time.
        offsets: [lists + 1]; by default every list is one id.
        rows: [rows], the list of each row, -1 for none; by default row r has list r.

    Returns:
        [rows], in float32. A row with no targets has no loss and no gradient.
    """
    check_catalog(x, weight, bias)
    check_lists("targets", targets, offsets, rows, x, x.shape[0])
    x = autocast(x)
    if falls_back("catalog_cross_entropy", x.device, x.dtype):
        return reference(x, weight, bias, targets, offsets, rows=rows)
    trains = x.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    trains = trains and torch.is_grad_enabled()
    return _OPERATOR(Inputs(x, weight, bias, targets, offsets, rows, trains)).losses
