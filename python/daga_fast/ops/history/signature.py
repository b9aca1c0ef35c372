"""What `history_bag`'s kernels take and give."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.backend import Backend
from ...runtime.buffers import contiguous, empty
from ...runtime.gradients import Gradients
from ..ragged import ItemLists
from ..random import kept
from ..sparse_rows import sparse_sums
from .plain import shown_entries


class Inputs(NamedTuple):
    table: Tensor  # [items, width]
    items: Tensor
    offsets: Tensor
    rows: Tensor
    sources: Tensor | None
    hidden: Tensor | None
    seed: Tensor | None
    dropout: float
    sparse: bool


class Outputs(NamedTuple):
    bags: Tensor  # [rows, width]
    scales: Tensor  # [rows, 1]: what each row's sum was multiplied by


class Histories(NamedTuple):
    """Which entries each row sums, as the kernels read that."""

    lists: ItemLists
    sources: Tensor | None
    hidden: Tensor | None
    seed: Tensor | None
    dropout: float

    @classmethod
    def of(cls, inputs: Inputs) -> "Histories":
        return cls(
            lists=ItemLists.of(inputs.items, inputs.offsets, inputs.rows),
            sources=contiguous(inputs.sources, torch.int64),
            hidden=contiguous(inputs.hidden, torch.int64),
            seed=inputs.seed,
            dropout=inputs.dropout,
        )


class BagGradient(NamedTuple):
    """The table's gradient in factors: each entry adds its row of grad * scales to its item's."""

    histories: Histories
    grad: Tensor  # [rows, width]
    scales: Tensor  # [rows, 1]
    backend: Backend
    table: Tensor

    def finish(self) -> dict[str, Tensor]:
        dtable = empty(self.grad, self.table.shape)
        deterministic = torch.are_deterministic_algorithms_enabled()
        self.backend.launch(
            "history_gradient", factors=self, dtable=dtable, deterministic=deterministic
        )
        return {"table": dtable}


class SparseBagGradient(NamedTuple):
    bags: BagGradient

    def finish(self) -> dict[str, Tensor]:
        histories, grad, scales, _, table = self.bags
        lists = histories.lists
        row, entry = shown_entries(*lists, histories.sources, histories.hidden, len(table))
        multiples = scales[row, 0]
        if histories.seed is not None:
            gains = kept(histories.dropout, histories.seed, row, entry)
            row, entry, multiples = (t[gains != 0] for t in (row, entry, multiples * gains))
        return {"table": sparse_sums(lists.items[entry], row, multiples, grad, len(table))}


def allocate(backend: Backend, inputs: Inputs) -> Outputs:
    table, rows = inputs.table, inputs.rows.shape[0]
    return Outputs(
        bags=empty(table, (rows, table.shape[1])),
        scales=table.new_empty((rows, 1), dtype=torch.float32),
    )


def backward(
    backend: Backend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    grad = contiguous(grads["bags"], torch.float32)
    factors = BagGradient(Histories.of(inputs), grad, outputs.scales, backend, inputs.table)
    return Gradients({}, SparseBagGradient(factors) if inputs.sparse else factors)
