"""The first layer of DAGA's encoder 1 (Eq. 12), read straight from the stored histories."""

from torch import Tensor

from ...runtime.backends import falls_back
from ...runtime.operator import Operator
from ..checks import check_count, check_floats, check_ids, check_rate
from ..ragged import check_lists
from ..random import seed_for
from . import cpu, gpu
from .plain import reference
from .signature import BagGradient, Inputs, Outputs, SparseBagGradient

__all__ = ["BagGradient", "SparseBagGradient", "history_bag", "reference"]

_OPERATOR = Operator(
    "history_bag",
    Inputs,
    Outputs,
    activations=[],
    parameters=["table"],
    results=["bags"],
    saved=["scales"],
    cpu=cpu.KERNELS,
    gpu=gpu.KERNELS,
)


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
    sparse: bool = False,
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
        sparse: whether the table's gradient is a sparse tensor, as for `nn.Embedding`. Forming one
            waits for the device.

    Returns:
        [rows, width], in the table's dtype.
    """
    check_floats("table", table, table, "items", "width")
    check_ids("rows", rows, table, "rows")
    check_count("items", table.shape[0])
    check_count("rows", rows.shape[0])
    check_lists("items", items, offsets, rows, table, rows.shape[0])
    if (sources is None) != (hidden is None):
        raise ValueError("sources and hidden go together")
    check_ids("sources", sources, table, items.shape[0])
    check_ids("hidden", hidden, table, rows.shape[0])
    check_rate("dropout", dropout)
    seed = seed_for(table, seed) if dropout else None
    if falls_back("history_bag", table.device, table.dtype):
        return reference(
            table,
            items,
            offsets,
            rows,
            sources=sources,
            hidden=hidden,
            dropout=dropout,
            seed=seed,
            sparse=sparse,
        )
    return _OPERATOR(
        Inputs(table, items, offsets, rows, sources, hidden, seed, dropout, sparse)
    ).bags
