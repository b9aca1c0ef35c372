"""DAGA's four losses on a batch, with the exact softmax or a sampled one."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ... import ops
from ...ops.sampled_loss import sampled_cross_entropy
from ...runtime import native_bfloat16
from .batches import Examples
from .network import DAGA
from .sampling import Sampler, own_items


class Seeds(NamedTuple):
    """For all that is random in a step."""

    histories: Tensor
    encoder: Tensor
    negatives: Tensor
    users: Tensor
    groups: Tensor


class Losses:
    sparse = False  # the history table's gradient

    def __init__(self, network: DAGA, examples: Examples) -> None:
        self.network, self.examples, self.settings = network, examples, network.settings
        self.device = device = network.history.device
        precision = self.settings.precision
        self.mixed = native_bfloat16(device) if precision == "auto" else precision == "bfloat16"
        sources = examples.sources
        self.sources = None if sources is None else torch.from_numpy(sources).to(device)
        self.histories, self.targets = examples.histories.on(device), examples.targets.on(device)
        counts = torch.tensor([examples.user_batch, examples.group_batch])
        self.row_weights = (1 / counts.float()).repeat_interleave(counts).to(device)  # in the loss

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.mixed, cache_enabled=False)

    def bags(
        self, people: Tensor, hidden: Tensor | None = None, seed: Tensor | None = None
    ) -> Tensor:
        hides = hidden is not None and self.sources is not None
        hiding: dict[str, Any] = {"sources": self.sources, "hidden": hidden} if hides else {}
        return self.network.bags(*self.histories, people, seed=seed, sparse=self.sparse, **hiding)

    def cross_entropy(self, x: Tensor, table: Any, lists: Tensor) -> Tensor:
        return ops.catalog_cross_entropy(x, table.weight, table.bias, *self.targets, rows=lists)

    def pretraining(self, users: Tensor) -> Tensor:
        """L_user'"""
        net = self.network
        with self.autocast():
            x = net.user_predictor(net.attend_alone(self.bags(users)))
            return self.cross_entropy(x, net.item_tables[0], users).mean()

    def finetuning(self, packed: Tensor) -> Tensor:
        """L_MI + L_user"""
        return self.primary(packed, with_groups=False)

    def primary(self, packed: Tensor, with_groups: bool = True) -> Tensor:
        """L_group + L_MI + L_user"""
        net, s, batch = self.network, self.settings, self.examples.unpack(packed)
        solo_rows, size = self.examples.user_batch, self.examples.group_batch
        seeds = Seeds(*ops.draw_seeds(len(Seeds._fields), self.device))
        with self.autocast():
            bags = self.bags(batch.people, batch.hidden, seeds.histories)
            rows = net.encode(bags, batch.offsets, solo_rows, seeds.encoder)
            users, members = rows.split([solo_rows, len(rows) - solo_rows])
            groups = net.pool(members, batch.group_offsets)
            ids, tables = (batch.group_offsets, batch.people[solo_rows:]), net.item_tables
            if s.mi_weight:
                mi = ops.discriminator_loss(
                    members,
                    groups,
                    net.discriminator,
                    *ids,
                    num_negatives=s.negatives,
                    seed=seeds.negatives,
                )
            x = net.user_predictor(users.flatten(1), seeds.users)
            y = net.group_predictor(groups.flatten(1), seeds.groups) if with_groups else None
            if y is None:
                losses = self.cross_entropy(x, tables[0], batch.targets[:solo_rows])
            elif s.shared_items:  # one pass over the table
                losses = self.cross_entropy(torch.cat([x, y]), tables[0], batch.targets)
            else:
                parts = zip((x, y), tables, batch.targets.split([solo_rows, size]), strict=True)
                losses = torch.cat([self.cross_entropy(*part) for part in parts])
        loss = losses.dot(self.row_weights[: len(losses)].to(losses.dtype))
        return loss.add(mi, alpha=s.mi_weight) if s.mi_weight else loss


class SampledLosses(Losses):
    """Touches only the table rows that a batch names and a sample of `size` more, so that the
    tables get sparse gradients and a step's cost does not follow the catalogue."""

    sparse = True

    def __init__(self, network: DAGA, examples: Examples, size: int) -> None:
        super().__init__(network, examples)
        items = len(network.history)
        self.own = own_items(examples, items, self.device)
        self.draw = Sampler(
            np.bincount(examples.histories.items, minlength=items), size, self.device
        )

    def cross_entropy(self, x: Tensor, table: Any, lists: Tensor) -> Tensor:
        return sampled_cross_entropy(x, table.weight, table.bias, self.own, lists, self.draw())
