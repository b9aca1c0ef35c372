"""CA-MCGRS as the paper trains it, and what every rating model shares: top-K and its limits."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ...data import Dataset, Groups, Index, Lists
from ...data.rows import Rows, fields
from ...errors import InputError
from ...settings import Amount, Count, Size
from ..interfaces import Explanation, Rater
from ..phases import MIN_STEPS, Descent, Job, Phase, shuffled
from ..scores import ComputedScores
from .network import CAMCGRS

_SIZES = 16  # larger groups share a token
_CHUNK = 4096  # rows scored at a time, to stay in cache


@dataclass(frozen=True)
class RatingSettings:
    """The `ca-mcgrs-paper` preset. docs/models.md describes each setting."""

    scenario: Literal["GRS", "MCGRS", "MC", "SC"] = "MC"
    width: Size = 16
    heads: Size = 4
    dense: Size = 64
    learning_rate: Amount = 0.01
    batch_size: Size = 32
    max_steps: Size = 512
    epochs: Count = 100
    patience: Count = 10

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise InputError(f"width {self.width} is not divisible by heads {self.heads}")


def _own_contexts(index: Index) -> np.ndarray:
    """[groups + 1, contexts]: each group's value of the contexts that never change within a group,
    as a class does. The last row, for unseen groups, is all -1."""
    ratings = index.data.group_ratings
    contexts, owners = fields(index.data, ratings)[0], ratings["owner"].to_numpy()
    own = np.full((len(index.data.groups) + 1, contexts.shape[1]), -1)
    own[owners] = contexts
    own[:, (own[owners] != contexts).any(0)] = -1
    return own


def _criteria_means(index: Index) -> np.ndarray:
    """[items + 1, criteria]; NaN where an item has none, and in the last row."""
    ratings = index.data.group_ratings
    means = ratings.groupby("item").mean().reindex(range(index.items + 1))
    return means[[f"criterion{i}" for i in range(len(index.data.criteria))]].to_numpy(np.float32)


class RatingModel(Rater):
    scale: (
        Tensor  # [4, 1 + criteria]: mean, spread, lowest, highest of the rating and each criterion
    )

    def __init__(self, data: Dataset, settings: RatingSettings, extra_numbers: int = 0) -> None:
        super().__init__(data, settings)
        scenario = settings.scenario
        self.criteria = len(data.criteria) if scenario != "GRS" else 0
        self.contexts = min(
            len(data.contexts), {"MC": len(data.contexts), "SC": 1}.get(scenario, 0)
        )
        values = [len(v) for v in data.contexts.values()][: self.contexts]
        self.network = CAMCGRS(
            [len(data.groups), len(data.items), _SIZES + 1, *values],
            self.criteria + extra_numbers,
            settings.width,
            settings.heads,
            settings.dense,
        )
        self.register_buffer("scale", torch.ones(4, 1 + len(data.criteria), dtype=torch.float64))

    def standard(self, values: np.ndarray, first: int = 0) -> np.ndarray:
        """Columns of (rating, criteria...), from `first` on, with mean 0 and spread 1."""
        mean, spread = self.scale[:2, first : first + values.shape[1]].cpu().numpy()
        return ((values - mean) / spread).astype(np.float32)

    def natural(self, values: np.ndarray, first: int = 0) -> np.ndarray:
        """The inverse of `standard`, kept within the scale."""
        mean, spread, low, high = self.scale[:, first : first + values.shape[1]].cpu().numpy()
        return (values * spread + mean).clip(low, high)

    def categories(self, rows: Rows) -> Tensor:
        sizes = rows.groups.members.sizes.clip(max=_SIZES)
        columns = (
            rows.groups.ids[rows.group],
            rows.item,
            sizes[rows.group],
            rows.contexts[:, : self.contexts],
        )
        return self.tensor(np.column_stack(columns))

    def inputs(self, index: Index, rows: Rows) -> tuple[Tensor, Tensor]:
        """The network's numbers, and what is added to its output. This model never trained without
        a criterion, so an unknown one becomes the item's mean."""
        criteria = np.where(
            np.isnan(rows.criteria), self.expected_criteria(index, rows), rows.criteria
        )
        numbers = self.tensor(self.standard(criteria[:, : self.criteria], 1))
        return numbers, numbers.new_zeros(len(rows))

    def expected_criteria(self, index: Index, rows: Rows) -> np.ndarray:
        means = index.cached(_criteria_means)[rows.item]
        return np.where(np.isnan(means), self.scale[0, 1:].cpu().numpy(), means)

    @torch.no_grad()
    def raw(self, index: Index, rows: Rows) -> np.ndarray:
        """Standardised ratings, not kept within the scale, so that the best items do not tie."""
        parts = [np.zeros(0, np.float32)]
        for start in range(0, len(rows), 16 * _CHUNK):
            some = rows.take(slice(start, start + 16 * _CHUNK))
            numbers, base = self.inputs(index, some)
            chunks = zip(self.categories(some).split(_CHUNK), numbers.split(_CHUNK), strict=True)
            parts.append(
                (torch.cat([self.network(*chunk) for chunk in chunks]) + base).cpu().numpy()
            )
        return np.concatenate(parts)

    def predict(self, index: Index, rows: Rows) -> np.ndarray:
        return self.natural(self.raw(index, rows)[:, None])[:, 0]

    def measure(self, index: Index) -> tuple[Rows, np.ndarray]:
        """Sets the scale. Returns the training rows and their standardised ratings."""
        ratings = index.data.group_ratings
        values = ratings[
            ["rating", *(f"criterion{i}" for i in range(len(index.data.criteria)))]
        ].astype(float)
        spread = values.std(ddof=0)
        table = np.stack([values.mean(), spread.where(spread > 0, 1), values.min(), values.max()])
        self.scale.copy_(torch.from_numpy(np.nan_to_num(table)))
        return Rows.of_ratings(index, ratings), self.standard(values.to_numpy()[:, :1])[:, 0]

    def training_views(self, index: Index) -> tuple[Tensor, Tensor, Tensor]:
        """Categories, numbers and targets to train the network on."""
        rows, ratings = self.measure(index)
        return self.categories(rows), self.inputs(index, rows)[0], self.tensor(ratings)

    def phases(self, job: Job) -> list[Phase]:
        s, (categories, numbers, targets) = self.settings, self.training_views(job.index)
        count = len(targets)
        size = min(max(s.batch_size, -(-count // s.max_steps)), count)

        def batches(rng: np.random.Generator) -> list[Tensor]:
            return list(self.tensor(shuffled(count, size, max(-(-count // size), MIN_STEPS), rng)))

        def loss(rows: Tensor) -> Tensor:
            output = self.network(categories.index_select(0, rows), numbers.index_select(0, rows))
            return torch.nn.functional.mse_loss(output, targets.index_select(0, rows))

        def optimizers() -> list[torch.optim.Optimizer]:
            fused = self.device.type == "cpu"
            return [torch.optim.Adagrad(self.network.parameters(), s.learning_rate, fused=fused)]

        return [
            Descent(
                "ratings",
                s.epochs,
                batches,
                loss,
                optimizers,
                lambda: job.validate(self),
                s.patience,
            )
        ]

    def _contexts(self, index: Index, groups: Groups) -> np.ndarray:
        contexts = index.cached(_own_contexts)[groups.ids]
        given = groups.contexts
        return contexts if given is None else np.where(given >= 0, given, contexts)

    def _unrated(self, index: Index, groups: Groups, which: np.ndarray, items: np.ndarray) -> Rows:
        """Every item for every group in `which`, with no criteria, since they have not tried it."""
        group = np.repeat(which, len(items))
        criteria = np.full((len(group), len(index.data.criteria)), np.nan, np.float32)
        return Rows(
            groups,
            group,
            np.tile(items, len(which)),
            self._contexts(index, groups)[group],
            criteria,
        )

    def scores(self, index: Index, groups: Groups) -> ComputedScores:
        def dense(block: slice) -> Tensor:
            rows = self._unrated(
                index, groups, np.arange(len(groups))[block], np.arange(index.items)
            )
            ratings = self.tensor(self.raw(index, rows)) * self.scale[1, 0] + self.scale[0, 0]
            return ratings.view(-1, index.items)

        return ComputedScores(dense, len(groups), index.items)

    def excluded(self, index: Index, groups: Groups) -> Lists:
        """What the group has rated, and what its context makes ineligible."""
        barred, contexts = index.rated.take(groups.ids), self._contexts(index, groups)
        for i, (name, values) in enumerate(index.data.contexts.items()):
            if rules := index.data.eligible.get(name):
                every = np.arange(index.items)
                closed = Lists.of(
                    [np.setdiff1d(every, rules.get(value, every)) for value in values]
                )
                barred = barred.merged(closed.take(contexts[:, i]))
        return barred

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        expected = self.expected_criteria(
            index, self._unrated(index, groups, np.zeros(1, int), items)
        )
        return Explanation(
            [dict(zip(index.data.criteria, row, strict=True)) for row in expected.tolist()]
        )
