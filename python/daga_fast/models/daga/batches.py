"""DAGA's training examples, and an epoch of batches over them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data import Index, Lists
from ..phases import MIN_STEPS, shuffled
from .settings import DagaSettings

MAX_MEMBERS = 512  # the network sees this many members of a larger group, evenly spaced
_PARTS = 8  # examples made of a persistent group's visits
_ROW_STEP = 128  # a GPU's batches are padded to a multiple of this, so that shapes repeat


class Batch(NamedTuple):
    """Views of one packed tensor. Solo users come first, each a group of one, then the groups."""

    targets: Tensor  # [users + groups]: each one's list in `Examples.targets`
    offsets: Tensor  # [users + groups + 1]
    group_offsets: Tensor  # [groups + 1], counted from the first member
    people: Tensor  # [rows], -1 for padding
    hidden: Tensor  # [rows]: the example whose visits the row must not see


class Examples:
    """An example is a group with some of its visits as targets.

    Where members' histories take in their groups' visits, an example's own are hidden from them.
    A persistent group makes several examples, so that each sees the visits of the others.
    """

    def __init__(self, index: Index, settings: DagaSettings, new_items_only: bool = False) -> None:
        data, self.settings = index.data, settings
        groups, items = (data.group_items[c].to_numpy(np.int64) for c in ("owner", "item"))
        part = np.zeros(len(groups), np.int64)
        if data.protocol.holdout != "group":
            part = np.random.default_rng(0).integers(_PARTS, size=len(groups))
        keys, example = np.unique(groups * _PARTS + part, return_inverse=True)
        self.members = data.members.thinned(MAX_MEMBERS).take(keys // _PARTS)
        visited = Lists.of_pairs(example, items, (len(keys), index.items))
        # Through an index that is then freed, as validation may need a graph of its own.
        self.histories = Index(data).histories
        self.sources = self._sources(index, example) if data.protocol.joined_histories else None
        if new_items_only:
            visited = visited.keep(~self._visible(visited))
        self.targets = Lists.joined([self.histories.with_values(None), visited])
        self.users = np.flatnonzero(self.histories.sizes)
        self.groups = np.flatnonzero(visited.sizes * self.members.sizes)
        self.user_batch = min(settings.batch_size, len(self.users))
        self.group_batch = min(settings.batch_size, len(self.groups))
        self._rows = 0

    def _sources(self, index: Index, example: np.ndarray) -> np.ndarray:
        """For each entry of the histories, the one example that accounts for it, or -1."""
        visits = index.data.group_items
        if "recorder" in visits:
            visit = np.flatnonzero(visits["recorder"] >= 0)
            users = visits["recorder"].to_numpy()[visit]
        else:
            members = index.data.members.take(visits["owner"].to_numpy())
            visit, users = members.owners(), members.items
        entries = self.histories.find(users, visits["item"].to_numpy()[visit])
        pairs, counts = np.unique(entries << 32 | example[visit], return_counts=True)
        only = pairs[counts == np.asarray(self.histories.values).real[pairs >> 32]]
        sources = np.full(len(self.histories.items), -1)
        sources[only >> 32] = only & 0xFFFFFFFF
        return sources

    def _visible(self, visited: Lists) -> np.ndarray:
        """Whether each target stands in a history that its example sees."""
        examples = visited.owners()
        members = self.members.take(examples)
        target = members.owners()
        entry = self.histories.find(members.items, visited.items[target])
        seen = entry >= 0
        if self.sources is not None:
            seen &= self.sources[entry] != examples[target]
        return np.bincount(target[seen], minlength=len(examples)) > 0

    def _steps(self, count: int, batch: int) -> int:
        steps = max(-(-count // batch), MIN_STEPS)
        return min(steps, self.settings.max_steps or steps)

    def _draw_users(self, steps: int, rng: np.random.Generator) -> np.ndarray:
        return self.users[shuffled(len(self.users), self.user_batch, steps, rng)]

    def user_batches(self, rng: np.random.Generator, device: torch.device) -> list[Tensor]:
        users = self._draw_users(self._steps(len(self.users), self.user_batch), rng)
        return list(torch.from_numpy(users).to(device))

    def batches(self, rng: np.random.Generator, device: torch.device, padded: bool) -> list[Tensor]:
        """An epoch, laid out at once and moved in one copy. A batch holds numbers alone: the
        kernels read histories and targets where they are stored."""
        solo_rows, size = self.user_batch, self.group_batch
        steps = self._steps(len(self.groups), size)
        users = self._draw_users(steps, rng)
        examples = self.groups[shuffled(len(self.groups), size, steps, rng)]
        members = self.members.take(examples.ravel())
        ends = members.sizes.reshape(steps, size).cumsum(1)
        group_offsets = np.pad(ends, ((0, 0), (1, 0)))
        used = solo_rows + ends[:, -1]
        self._rows = max(self._rows, -(-used.max() // _ROW_STEP) * _ROW_STEP)
        people, hidden = np.full((2, steps, self._rows), -1)
        people[:, :solo_rows] = users
        place = np.arange(self._rows)
        is_member = (place >= solo_rows) & (place < used[:, None])
        people[is_member] = members.items
        hidden[is_member] = np.repeat(examples.ravel(), members.sizes)
        singles = np.broadcast_to(np.arange(solo_rows), users.shape)
        head = [
            users,
            len(self.histories) + examples,
            singles,
            solo_rows + group_offsets,
            group_offsets,
        ]
        plan = np.hstack([*head, people, hidden])
        if padded:
            return list(torch.from_numpy(plan).to(device))
        kept = np.ones(plan.shape, bool)
        kept[:, -2 * self._rows :] = np.tile(place < used[:, None], 2)
        return list(torch.from_numpy(plan[kept]).to(device).split(kept.sum(1).tolist()))

    def unpack(self, batch: Tensor) -> Batch:
        both, size = self.user_batch + self.group_batch, self.group_batch
        head = [both, both + 1, size + 1]
        targets, offsets, group_offsets, rows = batch.split([*head, len(batch) - sum(head)])
        people, hidden = rows.view(2, -1)
        return Batch(targets, offsets, group_offsets, people, hidden)
