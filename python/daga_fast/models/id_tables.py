"""Weights that have a row for each user, group or item."""

from collections.abc import Mapping
from typing import Literal

import torch
from torch import nn

from ..data import Index
from ..data.ids import Ids

IdKind = Literal["users", "groups", "items"]


def ids_of(index: Index) -> dict[IdKind, Ids]:
    return {"users": index.user_ids, "groups": index.group_ids, "items": index.item_ids}


@torch.no_grad()
def follow_ids(model: nn.Module, tables: Mapping[str, IdKind], index: Index) -> None:
    """Gives each new id a row of zeros, and clears the row of each id that is gone."""
    for name, kind in tables.items():
        table, ids = model.state_dict(keep_vars=True)[name], ids_of(index)[kind]
        if missing := len(ids) - len(table):
            table.data = torch.cat([table, table.new_zeros(missing, *table.shape[1:])])
        table[torch.from_numpy(ids.names == "").to(table.device)] = 0
