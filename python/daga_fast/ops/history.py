"""The first layer of DAGA's encoder 1 (Eq. 12), read straight from the stored histories."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..runtime.backends import backend, falls_back
from ..runtime.buffers import empty
from ..runtime.registry import check_floats, check_ids, check_rate, define, dense, differentiable
from . import _random
from ._catalog import MAX_ITEMS
from ._postpone import AdamStep, Postponed, postpone
from .ragged import check_lists, kernel_lists, list_entries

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
    if max(table.shape[0], rows.shape[0]) > MAX_ITEMS:
        raise ValueError(f"history_bag takes at most {MAX_ITEMS:,} items and as many rows")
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


def _job(grad: Tensor, scales: Tensor, table: Tensor, *args: Any) -> tuple:
    return *_arguments(table, *args), dense(grad, torch.float32), scales.contiguous()


def _cpu_gradient(job: tuple, table: Tensor, adam: AdamStep) -> tuple[Tensor]:
    dtable = empty(table, table.shape, torch.float32)
    backend(table).launch("history_gradient", table, (*job, dtable, adam))
    return (dtable,)


def _backward(grad: Tensor, scales: Tensor, table: Tensor, *args: Any) -> Tensor:
    kernels, job = backend(table), _job(grad, scales, table, *args)
    if not kernels.gpu:
        return _cpu_gradient(job, table, AdamStep())[0]
    dtable = _gradient(grad, scales, table).zero_()
    atomic = not torch.are_deterministic_algorithms_enabled()
    kernels.launch("history_gradient", table, *job, dtable, _GPU_PARTS if atomic else 64, atomic)
    return dtable


def _differentiate(grad: Tensor, inputs: list, outputs: list) -> tuple:
    table, job = inputs[0], partial(_job, grad, outputs[1], *inputs)
    work = Postponed(
        (table,), lambda adam: _cpu_gradient(job(), table, adam), lambda adam: (*job(), None, adam)
    )
    if not backend(grad).gpu and postpone(work):
        return (None,)
    return (_backward_op(grad, outputs[1], *inputs),)


_ARGS = (
    "Tensor table, Tensor items, Tensor offsets, Tensor rows, Tensor? sources, Tensor? hidden,"
    " Tensor? seed, float rate"
)
_forward_op = define(f"history_bag({_ARGS}) -> (Tensor, Tensor)", _forward, _outputs)
_backward_op = define(
    f"history_bag_backward(Tensor grad, Tensor scales, {_ARGS}) -> Tensor", _backward, _gradient
)
_op = differentiable(_forward_op, _differentiate)
