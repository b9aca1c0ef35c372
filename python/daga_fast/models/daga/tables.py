"""DAGA's tables of items: their size, their growth, and reading histories from them."""

from typing import Any

import torch
from torch import Tensor, nn

from ...data import Groups, Index
from .batches import MAX_MEMBERS
from .network import DAGA
from .sampling import sample_size
from .settings import DagaSettings


def training_bytes(items: int, settings: DagaSettings) -> int:
    tables = 2 if settings.shared_items else 3
    weights = (items * tables + 8 * settings.width) * settings.width
    # Weights, the best epoch's copy, gradients and Adam's two moments. With a sampled softmax the
    # moments take half the room, and a CPU stores no gradients.
    return 4 * weights * (3 if sample_size(settings, items, on_gpu=True) else 5)


def member_bags(network: DAGA, index: Index, groups: Groups) -> tuple[Tensor, Tensor]:
    """Each member's summed history, and the groups' offsets into those."""
    groups, device = groups.thinned(MAX_MEMBERS), network.history.device
    histories = index.member_histories(groups)
    bags = network.bags(*histories.on(device), torch.arange(len(histories), device=device))
    return bags, torch.from_numpy(groups.members.offsets).to(device)


def grow_tables(network: DAGA, items: int) -> None:
    """A new item says nothing about a user, and ranks with the least likely."""
    if items == len(network.history):
        return
    network.history = _grown(network.history, items, 0.0)
    table: Any
    for table in network.item_tables:
        table.weight = _grown(table.weight, items, 0.0)
        table.bias = _grown(table.bias, items, table.bias.min().item())


def _grown(table: Tensor, rows: int, fill: float) -> nn.Parameter:
    """Leaves room behind the rows, so that most new items copy nothing."""
    shape, kept = (rows, *table.shape[1:]), len(table)
    row_bytes = table[0].nbytes
    if table.untyped_storage().nbytes() >= rows * row_bytes and not table.storage_offset():
        grown = table.detach().as_strided(shape, table.stride())
    else:
        grown = table.new_empty((rows + rows // 16, *shape[1:]))[:rows]
        grown[:kept] = table.detach()
    grown[kept:] = fill
    return nn.Parameter(grown, requires_grad=False)
