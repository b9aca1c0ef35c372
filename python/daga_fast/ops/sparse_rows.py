"""Gradients that touch few rows of a table."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def sparse_sums(
    items: Tensor, rows: Tensor, multiples: Tensor, vectors: Tensor, catalog: int
) -> Tensor:
    """A sparse [catalog, width], in which each entry adds a multiple of a row of `vectors` to its
    item's row."""
    items, order = items.sort(stable=True)
    touched, counts = items.unique_consecutive(return_counts=True)
    sums = embedding_bag(
        rows[order],
        vectors,
        counts.cumsum(0) - counts,
        mode="sum",
        per_sample_weights=multiples[order],
    )
    shape = catalog, vectors.shape[1]
    return torch.sparse_coo_tensor(
        touched[None], sums, shape, is_coalesced=True, check_invariants=False
    )


class RowGradient(NamedTuple):
    """A table's and its bias's sparse gradients in factors."""

    items: Tensor  # [entries]
    rows: Tensor  # [entries], of `vectors` and `numbers`
    multiples: Tensor  # [entries]
    vectors: Tensor  # [rows, width], for the table
    numbers: Tensor  # [rows], for the bias
    catalog: int

    def finish(self) -> dict[str, Tensor]:
        both = torch.cat([self.vectors, self.numbers[:, None]], 1)
        sums = sparse_sums(self.items, self.rows, self.multiples, both, self.catalog)
        parts = {"weight": sums.values()[:, :-1], "bias": sums.values()[:, -1]}
        return {
            name: torch.sparse_coo_tensor(
                sums.indices(),
                values.contiguous(),
                (self.catalog, *values.shape[1:]),
                check_invariants=False,
            )
            for name, values in parts.items()
        }
