"""The first layer of DAGA's encoder 1 (Eq. 12), read straight from the stored histories."""

from typing import Any

import torch
from torch import Tensor

from . import _random
from ._buffers import empty
from ._define import check_floats, check_ids, check_rate, define, dense, differentiable
from ._native import backend, falls_back
from ._postpone import AdamStep, postpone
from ._ragged import check_lists, kernel_lists, list_entries

_GPU_PARTS = 16  # threads that share each column of a history


def history_bag(
    table: Tensor,
    items: Tensor,
    offsets: Tensor,
    rows: Tensor,
    *,
    sources: Tensor | None = None,
    hidden: Tensor | None = None,
    dropout: float = 0.0,
    seed: Tensor | None = None,
) -> Tensor:
    """The sum of each history's table rows, over the square root of its length.

    Args:
        table: [items, width].
        items, offsets: every stored history, end to end, and [histories + 1].
        rows: [rows], the history of each row, -1 for none.
        sources, hidden: [entries] and [rows]. A row leaves out the entries whose source is its
            `hidden` value, unless that is negative. They do not count towards its length.
        dropout: the share of entries to drop.
        seed: one int64 for the dropout; by default drawn from torch's generator.

    Returns:
        [rows, width], in the table's dtype.
    """
    check_floats("table", table, table, "items", "width")
    check_ids("rows", rows, table, "rows")
    check_lists("items", items, offsets, rows, table, rows.shape[0])
    if (sources is None) != (hidden is None):
        raise ValueError("sources and hidden go together")
    check_ids("sources", sources, table, items.shape[0])
    check_ids("hidden", hidden, table, rows.shape[0])
    check_rate("dropout", dropout)
    seed = _random.seed_for(table, seed) if dropout else None
    if falls_back("history_bag", table.device, table.dtype):
        options: dict[str, Any] = {"sources": sources, "hidden": hidden, "seed": seed}
        return reference(table, items, offsets, rows, dropout=dropout, **options)
    return _op(table, items, offsets, rows, sources, hidden, seed, dropout)[0]


def reference(
    table: Tensor,
    items: Tensor,
    offsets: Tensor,
    rows: Tensor,
    *,
    sources: Tensor | None = None,
    hidden: Tensor | None = None,
    dropout: float = 0.0,
    seed: Tensor | None = None,
) -> Tensor:
    """`history_bag` in plain PyTorch."""
    row, entry, _ = list_entries(items, offsets, rows, len(table))
    if sources is not None and hidden is not None:
        shown = (hidden[row] < 0) | (sources[entry] != hidden[row])
        row, entry = row[shown], entry[shown]
    sizes = row.bincount(minlength=len(rows))
    weights = _random.dropout(sizes[row].to(table.dtype).rsqrt(), dropout, seed, row, entry)
    return torch.nn.functional.embedding_bag(
        items[entry].long(), table, sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=weights
    )


def _arguments(table: Tensor, items: Tensor, offsets: Tensor, rows: Tensor, *args: Any) -> tuple:
    sources, hidden, seed, rate = args
    ids = dense(sources, torch.int64), dense(hidden, torch.int64)
    lists = kernel_lists(items, offsets, rows, table.shape[0])
    return lists, *ids, seed, rate, rows.shape[0], table.shape[1]


def _outputs(table: Tensor, items: Tensor, offsets: Tensor, rows: Tensor, *_: Any) -> tuple:
    size = rows.shape[0]
    return empty(table, (size, table.shape[1])), table.new_empty((size, 1), dtype=torch.float32)


def _forward(table: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    out, scales = _outputs(table, *args)
    kernels, arguments = backend(table), _arguments(table, *args)
    if not kernels.gpu:
        sums = out if out.dtype == torch.float32 else empty(out, out.shape, torch.float32)
        kernels.launch("history_forward", table, *arguments, 1, table.contiguous(), sums, scales)
        return out if sums is out else out.copy_(sums), scales
    sums, counts = (empty(table, (_GPU_PARTS, *t.shape), torch.float32) for t in (out, scales))
    buffers = _GPU_PARTS, table.contiguous(), sums, counts
    kernels.launch("history_forward", table, *arguments, *buffers)
    torch.mul(counts.sum(0).clamp_(min=1).rsqrt_(), _random.dropout_gain(args[-1]), out=scales)
    return torch.mul(sums.sum(0), scales, out=out), scales


def _gradient(grad: Tensor, scales: Tensor, table: Tensor, *_: Any) -> Tensor:
    return empty(table, table.shape, torch.float32)


def _backward(
    grad: Tensor, scales: Tensor, table: Tensor, *args: Any, adam: AdamStep | None = None
) -> Tensor:
    kernels, dtable = backend(table), _gradient(grad, scales, table)
    if kernels.gpu:
        atomic = not torch.are_deterministic_algorithms_enabled()
        rest: tuple = dtable.zero_(), _GPU_PARTS if atomic else 64, atomic
    else:
        rest = dtable, adam or AdamStep()
    arguments = *_arguments(table, *args), dense(grad, torch.float32), scales.contiguous()
    kernels.launch("history_gradient", table, *arguments, *rest)
    return dtable


def _differentiate(grad: Tensor, inputs: list, outputs: list) -> tuple:
    scales = outputs[1]
    if not backend(grad).gpu and postpone(
        lambda adam: (_backward(grad, scales, *inputs, adam=adam),), inputs[0]
    ):
        return (None,)
    return (_backward_op(grad, scales, *inputs),)


_ARGS = (
    "Tensor table, Tensor items, Tensor offsets, Tensor rows, Tensor? sources, Tensor? hidden,"
    " Tensor? seed, float rate"
)
_forward_op = define(f"history_bag({_ARGS}) -> (Tensor, Tensor)", _forward, _outputs)
_backward_op = define(
    f"history_bag_backward(Tensor grad, Tensor scales, {_ARGS}) -> Tensor", _backward, _gradient
)
_op = differentiable(_forward_op, _differentiate)
