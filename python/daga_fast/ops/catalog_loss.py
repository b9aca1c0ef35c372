"""Cross-entropy of an exact softmax over the whole catalogue (DAGA's Eq. 8-9)."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..runtime.backends import backend, falls_back, on_device
from ..runtime.buffers import empty
from ..runtime.registry import autocast, define, dense, differentiable
from . import _catalog
from ._postpone import AdamStep, Postponed, postpone
from .ragged import check_lists, kernel_lists, list_entries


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
    trains = x.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    return _op(x, weight, bias, targets, offsets, rows, trains and torch.is_grad_enabled())[0]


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
    """The losses and each row's softmax. A CPU that trains also leaves the exponentials, if they
    fit, and each loss's gradient by its row."""
    kernels, (rows, width), words = backend(x), x.shape, 0
    if saves := args[-1] and not kernels.gpu:
        lanes, paired = kernels.module.LANES, kernels.module.HAS_PAIRS and x.dtype == torch.bfloat16
        per_vector = lanes * (2 if paired else 1)
        words = weight.shape[0] * ((rows + per_vector - 1) // per_vector * lanes)
    return (
        x.new_empty(rows, dtype=torch.float32),
        x.new_empty((2, rows), dtype=torch.float32),
        empty(x, (words if 4 * words <= _catalog.SCRATCH_BYTES else 0,), torch.float32),
        empty(x, (rows if saves else 0, width), torch.float32),
    )


def _operands(x: Tensor, weight: Tensor, bias: Tensor | None, *args: Any) -> tuple:
    operands, lists = _catalog.operands(x, weight, bias), kernel_lists(*args[:3], weight.shape[0])  # type: ignore[call-arg]
    if (kernels := backend(x)).gpu:
        return *operands, lists, kernels.flag(x.device)
    return *_catalog.cpu_arguments(*operands), lists


def _forward(x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    outputs = losses, *saved = _outputs(x, *args)
    if not backend(x).gpu:
        backend(x).launch("catalog_loss", x, *_operands(x, *args), *saved, losses)
    elif x.shape[0]:
        from ..kernels import catalog_loss

        with on_device(x):
            catalog_loss.forward(*_operands(x, *args), saved[0], losses)  # type: ignore[call-arg]
    return outputs


def _table_gradients(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return empty(x, weight.shape, torch.float32), empty(x, weight.shape[:1], torch.float32)


def _gradients(grad: Tensor, softmax: Tensor, exps: Tensor, slopes: Tensor, *args: Any) -> tuple:
    return empty(args[0], args[0].shape), *_table_gradients(*args[:2])


def _cpu_row_gradient(grad: Tensor, slopes: Tensor, x: Tensor) -> Tensor:
    return torch.mul(slopes, grad[:, None], out=empty(x, x.shape))


def _cpu_table_gradients(
    grad: Tensor, softmax: Tensor, exps: Tensor, args: tuple, adam: AdamStep, *riders: tuple
) -> tuple[Tensor, Tensor]:
    x, grads = args[0], _table_gradients(*args[:2])
    buffers = softmax, exps, dense(grad, torch.float32), *grads, adam, riders
    backend(x).launch("catalog_gradient", x, *_operands(*args), *buffers)
    return grads


def _backward(grad: Tensor, softmax: Tensor, exps: Tensor, slopes: Tensor, *args: Any) -> tuple:
    x = args[0]
    if x.shape[0] and not backend(x).gpu:
        table_grads = _cpu_table_gradients(grad, softmax, exps, args, AdamStep())
        return _cpu_row_gradient(grad, slopes, x), *table_grads
    grads = _gradients(grad, softmax, exps, slopes, *args)
    if x.shape[0] == 0:
        return tuple(g.zero_() for g in grads)
    from ..kernels import catalog_loss

    with on_device(x):
        catalog_loss.backward(*_operands(*args), softmax, dense(grad, torch.float32), grads)  # type: ignore[call-arg]
    return grads


def _differentiate(grad: Tensor, inputs: list, outputs: list) -> tuple:
    (x, weight, bias, *_), (_, softmax, exps, slopes) = inputs, outputs
    compute = partial(_cpu_table_gradients, grad, softmax, exps, tuple(inputs))
    work = Postponed((weight,) if bias is None else (weight, bias), compute)
    if x.shape[0] and not backend(x).gpu and postpone(work):
        return _cpu_row_gradient(grad, slopes, x), None, None
    return _backward_op(grad, softmax, exps, slopes, *inputs[:-1])


_ARGS = "Tensor x, Tensor weight, Tensor? bias, Tensor targets, Tensor? offsets, Tensor? rows"
_forward_op = define(
    f"catalog_cross_entropy({_ARGS}, bool trains) -> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _outputs,
)
_backward_op = define(
    "catalog_cross_entropy_backward(Tensor grad, Tensor softmax, Tensor exps, Tensor slopes,"
    f" {_ARGS}) -> (Tensor, Tensor, Tensor)",
    _backward,
    _gradients,
)
_op = differentiable(_forward_op, _differentiate)
