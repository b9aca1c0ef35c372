"""Training on a timed log: each visit, alone or in a group, is a request made just before it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data import Dataset, Groups, Lists
from ...data.additions import columns_of, rows_of
from ...data.graph import contexts_of
from ...data.replay import DAY, Replay
from ..phases import shuffled
from .names import FADED, NAMES, is_seen
from .network import CountsNetwork
from .settings import STEP_REQUESTS, UNKNOWN_CONTEXT, CountsSettings

_WARM_UP = 0.15  # the share of the log that passes before any request
_GROUP_SHARE = 0.3  # of the requests, as far as there are group visits
_USES = 2  # of each request that is counted
_PENALTY = 2e-3  # on the squared weights, which would otherwise learn the few group visits by heart
# One model serves every kind of request, so it trains on a mixture. The rest are live.
_DAY_OLD, _WEEK_OLD, _NO_TIME = 0.25, 0.05, 0.08


class Example(NamedTuple):
    counts: Tensor  # [candidates, counts]
    answer: int  # among those


class ReplayedRequests:
    def __init__(
        self,
        network: CountsNetwork,
        train: Dataset,
        settings: CountsSettings,
        *,
        new_items_only: bool,
    ) -> None:
        self.network, self.train, self.settings = network, train, settings
        self.new_items_only, self._replay = new_items_only, Replay(train)
        tables = {"user_items": train.user_items, "group_items": train.group_items}
        timed = {name: t[t["time"].notna()] for name, t in tables.items() if "time" in t}
        start = np.quantile(np.concatenate([t["time"] for t in timed.values()]), _WARM_UP)
        self._visits = {name: columns_of(t[t["time"] >= start]) for name, t in timed.items()}
        self.steps = settings.epoch_steps(sum(map(len, timed.values())))

    def batches(self, rng: np.random.Generator) -> list[list[Example]]:
        examples = self._examples(self.steps * STEP_REQUESTS // _USES, rng)
        if not examples:
            return []
        steps = shuffled(len(examples), min(len(examples), STEP_REQUESTS), self.steps, rng)
        return [[examples[i] for i in step] for step in steps]

    def standardise(self) -> None:
        if examples := self._examples(8 * STEP_REQUESTS, np.random.default_rng(0)):
            self.network.standardise(torch.cat([example.counts for example in examples]))
        # The timeline says this better, and these would have to be remade for each new visit.
        self.network.varies[[NAMES.index(name) for name in FADED]] = False

    def loss(self, batch: list[Example]) -> Tensor:
        """Cross-entropy among each request's candidates."""
        device = self.network.mean.device
        sizes = np.array([len(example.counts) for example in batch])
        answers = sizes.cumsum() - sizes + [example.answer for example in batch]
        logits = self.network(torch.cat([example.counts for example in batch]).to(device))
        owners = torch.from_numpy(np.repeat(np.arange(len(batch)), sizes)).to(device)
        exps = logits.double().exp()
        totals = exps.new_zeros(len(batch)).index_add(0, owners, exps)
        loss = totals.log().mean().float() - logits[torch.from_numpy(answers).to(device)].mean()
        return loss + _PENALTY * self.network.squared_weights()

    def _examples(self, count: int, rng: np.random.Generator) -> list[Example]:
        """Requests whose answer is no candidate teach nothing, and are left out."""
        groups, answers = self._requests(count, rng)
        groups, horizons = self._varied(groups, rng)
        examples, search = [], self.settings.search
        for index, rows in self._replay.states(horizons):
            items, offsets, counts = index.graph.count(groups.take(rows), search, situated=True)
            for row, answer in enumerate(answers[rows].tolist()):
                own = slice(offsets[row], offsets[row + 1])
                candidates, their_counts = items[own], counts[own]
                if self.new_items_only:
                    new = ~is_seen(their_counts)
                    candidates, their_counts = candidates[new.numpy()], their_counts[new]
                if len(place := np.flatnonzero(candidates == answer)):
                    examples.append(Example(their_counts, int(place[0])))
        return examples

    def _requests(self, count: int, rng: np.random.Generator) -> tuple[Groups, np.ndarray]:
        def drawn(name: str, size: int) -> dict[str, np.ndarray]:
            visits = self._visits.get(name) or rows_of(self._visits["group_items"], slice(0))
            available = len(visits["item"])
            return rows_of(visits, rng.choice(available, min(size, available), replace=False))

        solo_visits = len(self._visits.get("user_items", {}).get("item", ()))
        together = drawn("group_items", max(int(count * _GROUP_SHARE), count - solo_visits))
        alone = drawn("user_items", count - len(together["item"]))
        singles = Lists(alone["owner"].astype(np.int64), np.arange(len(alone["item"]) + 1))
        contexts = [contexts_of(visits, len(self.train.contexts)) for visits in (together, alone)]
        groups = Groups(
            Lists.joined([self.train.members.take(together["owner"]), singles]),
            np.append(together["owner"], np.full(len(singles), -1)),
            contexts=None if any(c is None for c in contexts) else np.concatenate(contexts),  # type: ignore[arg-type]
            times=np.append(together["time"], alone["time"]),
        )
        return groups, np.append(together["item"], alone["item"])

    def _varied(self, groups: Groups, rng: np.random.Generator) -> tuple[Groups, np.ndarray]:
        """The requests with more or less known, and the horizon of what each knows."""
        times, size = np.asarray(groups.times), len(groups)
        days_old = rng.choice([0, 1, 7], size, p=[1 - _DAY_OLD - _WEEK_OLD, _DAY_OLD, _WEEK_OLD])
        day = DAY / self.train.protocol.seconds_per_unit
        stale = self._replay.start_of_day(times - rng.random(size) * (days_old - 1) * day)
        groups = replace(groups, times=np.where(rng.random(size) < _NO_TIME, np.nan, times))
        if (contexts := groups.contexts) is not None:
            contexts[rng.random(contexts.shape) < UNKNOWN_CONTEXT] = -1
        return groups, np.where(days_old > 0, stale, times)
