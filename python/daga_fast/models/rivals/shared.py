"""What GroupIM and AGREE have in common."""

import numpy as np
import torch
from torch import Tensor, nn

from ...data import Index


def glorot(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))


def row_groups(offsets: Tensor, rows: int) -> Tensor:
    """The group of each packed row. Padding rows count as the last group's."""
    places = torch.arange(rows, device=offsets.device)
    return torch.searchsorted(offsets[1:-1].contiguous(), places, right=True)


def extended(table: Tensor, rows: int, fill: Tensor | float = 0.0) -> nn.Parameter:
    """A trained table with `rows` rows, of which the new ones are `fill`."""
    if rows == len(table):
        return nn.Parameter(table, requires_grad=False)
    longer = table.new_empty((rows, *table.shape[1:]))
    longer[: len(table)], longer[len(table) :] = table, fill
    return nn.Parameter(longer, requires_grad=False)


def with_new_items(table: Tensor, index: Index) -> nn.Parameter:
    """Neither model has a bias for an item, so a new one scores as the least visited old one."""
    visits = np.bincount(index.histories.items, minlength=index.items) + index.group_popularity
    return extended(table, index.items, fill=table[int(visits[: len(table)].argmin())])
