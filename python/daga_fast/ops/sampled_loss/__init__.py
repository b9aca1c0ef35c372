"""Cross-entropy of a softmax that is exact on each row's own items, and sampled on the others."""

import torch
from torch import Tensor

from ...runtime.backends import falls_back
from ...runtime.operator import Operator
from ..catalog import check_catalog
from ..checks import check_floats, check_ids
from ..ragged import check_lists
from . import cpu, gpu
from .plain import reference
from .signature import Inputs, Outputs, OwnItems, Sample

__all__ = ["OwnItems", "Sample", "reference", "sampled_cross_entropy"]

_OPERATOR = Operator(
    "sampled_cross_entropy",
    Inputs,
    Outputs,
    activations=["x"],
    parameters=["weight", "bias"],
    results=["losses"],
    saved=["sampled", "vectors", "slopes", "softmax", "entry_items", "entry_rows", "derivatives"],
    cpu=cpu.KERNELS,
    gpu=gpu.KERNELS,
)


def sampled_cross_entropy(
    x: Tensor, weight: Tensor, bias: Tensor, own: OwnItems, rows: Tensor, sample: Sample
) -> Tensor:
    """Each row's loss under softmax(x @ weight.T + bias), with an estimate for the softmax's sum.

    A row's own items count in full. A sampled item that is not one of them counts 1 / its chance
    times (the logQ correction), which makes the estimate unbiased. It works in the table's dtype,
    and gives the table and the bias sparse gradients. Forming those waits for the device, which
    `optim.RowAdam` avoids by stepping from their factors.

    Args:
        x: [rows, width].
        weight, bias: [items, width] and [items].
        rows: [rows], each row's list in `own`.

    Returns:
        [rows].
    """
    check_catalog(x, weight, bias)
    check_lists("own.items", own.items, own.offsets, rows, x, x.shape[0])
    check_floats("own.shares", own.shares, x, own.items.shape[0])
    check_ids("sample.items", sample.items, x, "entries")
    check_floats("sample.log_chances", sample.log_chances, x, sample.items.shape[0])
    x = x.to(weight.dtype)
    if x.dtype != torch.float32 or falls_back("sampled_cross_entropy", x.device, x.dtype):
        with torch.autocast(x.device.type, enabled=False):
            return reference(x, weight, bias, own, rows, sample)
    given = x, weight, bias, *own, rows, *sample
    if x.is_cuda:
        return _OPERATOR(Inputs(*given, starts=None, entries=0)).losses
    lists = rows.clamp(0, len(own.offsets) - 2)  # the kernel reports a bad row or offset
    sizes = (own.offsets[lists + 1] - own.offsets[lists]).clamp(0, len(own.items)) * (rows == lists)
    starts = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
    return _OPERATOR(Inputs(*given, starts=starts, entries=int(starts[-1]))).losses
