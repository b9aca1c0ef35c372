"""The best items of the catalogue for each row."""

import torch
from torch import Tensor

from ...runtime.backends import backend_of, falls_back
from ...runtime.cpu import CpuBackend
from ...runtime.operator import Operator
from ..autocast import autocast
from ..catalog import check_catalog
from ..checks import check_floats
from ..ragged import check_lists
from . import cpu, gpu
from .plain import reference
from .signature import Inputs, Outputs

__all__ = ["catalog_topk", "pruned_topk", "reference"]

_OPERATOR = Operator(
    "catalog_topk",
    Inputs,
    Outputs,
    activations=["x"],
    parameters=["weight", "bias"],
    results=["scores"],
    saved=["items"],
    cpu=cpu.KERNELS,
    gpu=gpu.KERNELS,
)


def catalog_topk(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    k: int,
    exclude: Tensor | None = None,
    offsets: Tensor | None = None,
    *,
    rows: Tensor | None = None,
    boosts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The k highest of x @ weight.T + bias for each row. A tie goes to the lower item.

    Args:
        x: [rows, width]. Its dtype is the precision of the products.
        weight, bias: [items, width] and [items]. A bias of -inf excludes an item for every row.
        exclude, offsets, rows: the items that each row may not get, laid out as the targets of
            `catalog_cross_entropy` are.
        boosts: one number for each entry of `exclude`, added to that item's score in place of
            excluding it. They get no gradient.

    Returns:
        Scores in float32 and items, each [rows, k], best first. Where fewer than k items remain,
        the rest are -inf and -1.
    """
    check_catalog(x, weight, bias)
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    if exclude is not None:
        check_lists("exclude", exclude, offsets, rows, x, x.shape[0])
        if boosts is not None:
            check_floats("boosts", boosts, x, exclude.shape[0])
            boosts = boosts.detach()
    elif offsets is not None or rows is not None or boosts is not None:
        raise ValueError("offsets, rows and boosts describe `exclude`, which is missing")
    x = autocast(x)
    if falls_back("catalog_topk", x.device, x.dtype):
        return reference(x, weight, bias, k, exclude, offsets, rows=rows, boosts=boosts)
    scores, items = _OPERATOR(Inputs(x, weight, bias, exclude, offsets, rows, boosts, k))
    return scores, items


def pruned_topk(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    k: int,
    listed: Tensor,
    offsets: Tensor,
    boosts: Tensor,
    norms: Tensor,
) -> tuple[Tensor, Tensor]:
    """`catalog_topk` with boosts and without a gradient, given the `norms` of the weight's rows.

    The CPU's kernel skips every item that |x| * norm cannot lift into the top k, which is nearly
    all of them where the boosts outweigh the products. Other rows get the full scan.
    """
    backend = backend_of(x.device)
    single = all(t.dtype == torch.float32 for t in (x, weight, bias, boosts, norms))
    if not (single and x.is_cpu and isinstance(backend, CpuBackend)):
        return catalog_topk(x, weight, bias, k, listed, offsets, boosts=boosts)
    scores, items = cpu.pruned(
        backend, Inputs(x, weight, bias, listed, offsets, None, boosts, k), norms
    )
    return scores, items
