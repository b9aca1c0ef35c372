"""Cross-entropy of an exact softmax over the whole catalogue (DAGA's Eq. 8-9)."""

from typing import Any

import torch
from torch import Tensor

from . import _catalog
from ._buffers import empty
from ._define import autocast, define, dense, differentiate
from ._native import backend, falls_back, on_device
from ._ragged import check_lists, kernel_lists, list_entries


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
    _catalog.check_catalog(x, weight, bias)
    check_lists("targets", targets, offsets, rows, x, x.shape[0])
    x = autocast(x)
    if falls_back("catalog_cross_entropy", x.device, x.dtype):
        return reference(x, weight, bias, targets, offsets, rows=rows)
    trains = x.requires_grad or weight.requires_grad
    keep = torch.is_grad_enabled() and trains and not backend(x).gpu
    if keep and (x.shape[0] + 15) * weight.shape[0] * x.element_size() > _catalog.SCRATCH_BYTES:
        keep = False  # the backward pass computes the logits again
    return _op(x, weight, bias, targets, offsets, rows, keep)[0]


def reference(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    offsets: Tensor | None = None,
    *,
    rows: Tensor | None = None,
) -> Tensor:
    """`catalog_cross_entropy` in plain PyTorch."""
    row, entry, sizes = list_entries(targets, offsets, rows, len(weight))
    picked = _catalog.logits(x, weight, bias).log_softmax(1)[row, targets[entry]]
    return picked.new_zeros(len(x)).index_add(0, row, -picked / sizes[row])


def _outputs(x: Tensor, weight: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """The losses, then the fields of SavedSoftmax in csrc/cpu/catalog_loss.h."""
    rows, tile, kept = x.shape[0], 0, 0
    if args[-1]:
        tile, lanes = backend(x).module.CATALOG_TILE
        kept = (weight.shape[0] + tile - 1) // tile * ((rows + lanes - 1) // lanes * lanes)
    return (
        x.new_empty(rows, dtype=torch.float32),
        x.new_empty((2, rows), dtype=torch.float32),
        empty(x, (kept * tile,)),
        empty(x, (kept,), torch.float32),
    )


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, *args: Any) -> tuple[Tensor, ...]:
    outputs = losses, softmax, exps, peaks = _outputs(x, weight, *args)
    operands, kernels = _catalog.operands(x, weight, bias), backend(x)
    lists = kernel_lists(args[0], args[1], args[2], weight.shape[0])
    if not kernels.gpu:
        buffers = softmax, exps, peaks, losses, None, None, None, None
        kernels.launch("catalog_loss", x, *_catalog.cpu_arguments(*operands), lists, *buffers)
    elif x.shape[0]:
        from ..kernels import catalog_loss

        with on_device(x):
            catalog_loss.forward(*operands, lists, kernels.flag(x.device), softmax, losses)
    return outputs


def _gradients(grad: Tensor, x: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    dweight, dbias = (empty(x, shape, torch.float32) for shape in (weight.shape, weight.shape[:1]))
    return empty(x, x.shape), dweight, dbias


def _backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    offsets: Tensor | None,
    rows: Tensor | None,
    *saved: Tensor,
) -> tuple[Tensor, ...]:
    grads = _gradients(grad, x, weight)
    if x.shape[0] == 0:
        return tuple(g.zero_() for g in grads)
    operands, kernels = _catalog.operands(x, weight, bias), backend(x)
    lists, grad = kernel_lists(targets, offsets, rows, weight.shape[0]), dense(grad, torch.float32)
    if kernels.gpu:
        from ..kernels import catalog_loss

        with on_device(x):
            catalog_loss.backward(*operands, lists, kernels.flag(x.device), saved[0], grad, grads)
    else:
        arguments = _catalog.cpu_arguments(*operands)
        kernels.launch("catalog_loss", x, *arguments, lists, *saved, None, grad, *grads)
    return grads


_ARGS = "Tensor x, Tensor weight, Tensor? bias, Tensor targets, Tensor? offsets, Tensor? rows"
_op = define(
    f"catalog_cross_entropy({_ARGS}, bool keep) -> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _outputs,
)
_backward_op = define(
    f"catalog_cross_entropy_backward(Tensor grad, {_ARGS}, Tensor softmax, Tensor exps,"
    " Tensor peaks) -> (Tensor, Tensor, Tensor)",
    _backward,
    _gradients,
)
differentiate(_op, lambda grad, inputs, outputs: _backward_op(grad, *inputs[:-1], *outputs[1:]))
