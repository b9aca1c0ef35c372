"""The best items of the catalogue for each row."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..runtime.backends import backend, falls_back, on_device, raise_fault
from ..runtime.buffers import empty
from ..runtime.registry import autocast, check_floats, define, dense, differentiable
from . import _catalog
from .ragged import check_lists, kernel_lists, list_entries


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
    _catalog.check_catalog(x, weight, bias)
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
    return _op(x, weight, bias, exclude, offsets, rows, boosts, k)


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
    if backend(x).gpu or any(t.dtype != torch.float32 for t in (x, weight, bias, boosts, norms)):
        return catalog_topk(x, weight, bias, k, listed, offsets, boosts=boosts)
    scores, items = _outputs(x, k)
    done = x.new_empty(len(x), dtype=torch.bool)
    floats = [t.contiguous() for t in (x, weight, bias, norms)]
    lists = kernel_lists(listed, offsets, None, len(weight))
    arguments = *floats, *x.shape, lists, boosts.contiguous(), k
    backend(x).launch("pruned_topk", x, *arguments, scores, items, done)
    if not done.all():
        rows = done.logical_not().nonzero()[:, 0]
        scores[rows], items[rows] = _forward(
            x[rows], weight, bias, listed, offsets, rows, boosts, k
        )
    return scores, items


def reference(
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
    """`catalog_topk` in plain PyTorch."""
    scores = _catalog.logits(x, weight, bias)
    if exclude is not None:
        row, entry, _ = list_entries(exclude, offsets, rows, len(weight))
        change = scores.new_tensor(-torch.inf) if boosts is None else boosts[entry].to(scores)
        scores = scores.index_put((row, exclude[entry]), change, accumulate=True)
    if scores.isnan().any():
        raise_fault(4)
    scores = pad(scores, (0, max(k - len(weight), 0)), value=-torch.inf)
    scores, items = (t[:, :k] for t in scores.sort(descending=True, stable=True))
    missing = scores == -torch.inf
    return scores.masked_fill(missing, -torch.inf), items.masked_fill(missing, -1)


def _outputs(x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    shape = x.shape[0], args[-1]
    return empty(x, shape, torch.float32), empty(x, shape, torch.int64)


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, *args: Any) -> tuple[Tensor, Tensor]:
    outputs = _outputs(x, *args)
    operands, kernels = _catalog.operands(x, weight, bias), backend(x)
    lists = kernel_lists(args[0], args[1], args[2], weight.shape[0])
    boosts = dense(args[3], torch.float32)
    if x.shape[0] == 0:
        return outputs
    if kernels.gpu:
        from ..kernels import catalog_topk

        with on_device(x):
            catalog_topk.topk(*operands, lists, boosts, kernels.flag(x.device), *outputs)
    else:
        arguments = _catalog.cpu_arguments(*operands)
        kernels.launch("catalog_topk", x, *arguments, lists, boosts, args[4], *outputs)
    return outputs


def _differentiate(grad: Tensor, inputs: list, outputs: list) -> tuple:
    """Only k items a row have a gradient, so torch's gather and scatter serve."""
    x, weight, items = inputs[0].float(), inputs[1], outputs[1].clamp(min=0)
    grad = grad.masked_fill(outputs[1] < 0, 0)
    dx = (weight[items] * grad[..., None]).sum(1)
    pulls = (x[:, None] * grad[..., None]).flatten(0, 1)
    dweight = pulls.new_zeros(weight.shape).index_add_(0, items.flatten(), pulls)
    return dx, dweight, grad.new_zeros(len(weight)).index_add_(0, items.flatten(), grad.flatten())


_forward_op = define(
    "catalog_topk(Tensor x, Tensor weight, Tensor? bias, Tensor? exclude, Tensor? offsets,"
    " Tensor? rows, Tensor? boosts, int k) -> (Tensor, Tensor)",
    _forward,
    _outputs,
)
_op = differentiable(_forward_op, _differentiate)
