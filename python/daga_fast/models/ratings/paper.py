"""CA-MCGRS as the paper trains it, and what every rating model shares: top-K and its limits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data import Dataset, Groups, Index, Lists
from ...data.rows import Rows, fields
from ...errors import InputError
from ...settings import Amount, Count, Size
from ..interfaces import Explanation, Rater
from ..members import alone
from ..phases import MIN_STEPS, Descent, Fit, Job, Phase, shuffled
from ..scores import ComputedScores
from . import reasons
from .mixed import Sizes
from .network import CAMCGRS
from .people import already_rated
from .released import upgrade_weights
from .scale import Scale, array

_SIZES = 16  # larger groups share a token
_CHUNK = 4096  # rows scored at a time, to stay in cache


@dataclass(frozen=True)
class RatingSettings:
    """The `ca-mcgrs-paper` preset. docs/ratings.md describes each setting."""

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

    def contexts_used(self, available: int) -> int:
        return min(available, {"MC": available, "SC": 1}.get(self.scenario, 0))


class Examples(NamedTuple):
    """What the network trains on."""

    categories: Tensor
    numbers: Tensor
    targets: Tensor


def _own_contexts(index: Index) -> np.ndarray:
    """[groups + 1, contexts]: each group's value of the contexts that never change within a group,
    as a class does. The last row, for unseen groups, is all -1."""
    ratings = index.data.group_ratings
    contexts, owners = fields(index.data, ratings).contexts, ratings["owner"].to_numpy()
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
    extra_numbers: ClassVar[int] = 0  # that the network reads beside the criteria

    sizes: Tensor  # the fields of `Sizes`, flat

    def __init__(self, data: Dataset, settings: RatingSettings) -> None:
        super().__init__(data, settings)
        self.criteria = len(data.criteria) if settings.scenario != "GRS" else 0
        self.contexts = settings.contexts_used(len(data.contexts))
        self.rating_scale, self.criteria_scale = Scale(1), Scale(len(data.criteria))
        values = [len(v) for v in data.contexts.values()][: self.contexts]
        sizes = [len(data.users), len(data.groups), len(data.items), *values]
        self.register_buffer("sizes", torch.tensor(sizes))
        self.allocate(Sizes(len(data.users), len(data.groups), len(data.items), values))
        self.register_load_state_dict_pre_hook(upgrade_weights)
        self.register_load_state_dict_pre_hook(RatingModel._take_saved_sizes)

    def allocate(self, sizes: Sizes) -> None:
        """Makes the parts whose shapes follow the numbers of ids."""
        s, categories = self.settings, [sizes.groups, sizes.items, _SIZES + 1, *sizes.contexts]
        numbers = self.criteria + self.extra_numbers
        self.network = CAMCGRS(categories, numbers, s.width, s.heads, s.dense)

    def _take_saved_sizes(self, saved: dict[str, Tensor], prefix: str, *_: object) -> None:
        sizes = saved.get(f"{prefix}sizes", self.sizes).tolist()
        if sizes != self.sizes.tolist():
            if not all(0 <= a <= b for a, b in zip(sizes, self.sizes.tolist(), strict=True)):
                raise ValueError("the weights are for more ids than the data has")
            users, groups, items, *contexts = sizes
            self.allocate(Sizes(users, groups, items, contexts))
            self.to(self.device)

    def categories(self, rows: Rows) -> Tensor:
        sizes = rows.groups.members.sizes.clip(max=_SIZES)
        columns = (
            rows.group_ids,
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
        numbers = self.tensor(self.criteria_scale.standard(criteria)[:, : self.criteria])
        return numbers, numbers.new_zeros(len(rows))

    def expected_criteria(self, index: Index, rows: Rows) -> np.ndarray:
        means = index.cached(_criteria_means)[rows.item]
        return np.where(np.isnan(means), array(self.criteria_scale.mean), means)

    def standard_ratings(self, index: Index, rows: Rows) -> np.ndarray:
        """Not kept within the scale, so that the best items do not tie. A model that has seen only
        individuals gives a group the mean of its members' ratings."""
        if not index.protocol.users_as_groups or not len(rows):
            return self._as_one(index, rows)
        members = rows.groups.members
        entries = members.with_values(np.arange(len(members.items))).take(rows.group)
        row, nobody = entries.owners(), entries.sizes == 0
        member = np.asarray(entries.values)
        each = replace(rows.take(row), groups=alone(index, rows.groups), group=member)
        totals = np.bincount(row, self._as_one(index, each), len(rows))
        ratings = (totals / entries.sizes.clip(1)).astype(np.float32)
        ratings[nobody] = self._as_one(index, rows.take(nobody))
        return ratings

    @torch.no_grad()
    def _as_one(self, index: Index, rows: Rows) -> np.ndarray:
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
        return self.rating_scale.natural(self.standard_ratings(index, rows))

    def training_rows(self, index: Index) -> tuple[Rows, np.ndarray]:
        """With their standard ratings."""
        table = index.data.group_ratings
        return Rows.of_ratings(index, table), self.rating_scale.standard(table["rating"].to_numpy())

    def fit_linear(self, index: Index) -> None:
        """Fits what the network's output is added to. The paper has nothing there."""

    def examples(self, index: Index) -> Examples:
        rows, ratings = self.training_rows(index)
        numbers, _ = self.inputs(index, rows)
        return Examples(self.categories(rows), numbers, self.tensor(ratings))

    def phases(self, job: Job) -> Iterator[Phase]:
        def fit() -> None:
            table = job.index.data.group_ratings
            self.rating_scale.measure(table[["rating"]].to_numpy())
            self.criteria_scale.measure(fields(job.index.data, table).criteria)
            self.fit_linear(job.index)

        yield Fit("linear", fit)
        if self.settings.epochs:
            yield self._descent(job)

    def _descent(self, job: Job) -> Descent:
        s, (categories, numbers, targets) = self.settings, self.examples(job.index)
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

        return Descent(
            "ratings",
            s.epochs,
            batches,
            loss,
            optimizers,
            validate=lambda: job.validate(self),
            patience=s.patience,
            static=self.device.type == "cuda",
        )

    def _contexts(self, index: Index, groups: Groups) -> np.ndarray:
        contexts = index.cached(_own_contexts)[groups.ids]
        given = groups.contexts
        return contexts if given is None else np.where(given >= 0, given, contexts)

    def unrated(self, index: Index, groups: Groups, which: np.ndarray, items: np.ndarray) -> Rows:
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
            rows = self.unrated(
                index, groups, np.arange(len(groups))[block], np.arange(index.items)
            )
            ratings = self.rating_scale.unbounded(self.standard_ratings(index, rows))
            return self.tensor(ratings.astype(np.float32)).view(-1, index.items)

        return ComputedScores(dense, len(groups), index.items)

    def excluded(self, index: Index, groups: Groups) -> Lists:
        """What the group has rated, and what its context makes ineligible."""
        barred, contexts = already_rated(index, groups), self._contexts(index, groups)
        for i, (name, values) in enumerate(index.data.contexts.items()):
            if rules := index.data.eligible.get(name):
                every = np.arange(index.items)
                closed = Lists.of(
                    [np.setdiff1d(every, rules.get(value, every)) for value in values]
                )
                barred = barred.merged(closed.take(contexts[:, i]))
        return barred

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        rows = self.unrated(index, groups, np.zeros(1, int), items)
        expected, grounds = self.expected_criteria(index, rows), self.grounds(index, rows)
        return Explanation(
            [dict(zip(index.data.criteria, row, strict=True)) for row in expected.tolist()],
            reasons=[reasons.strongest(grounds, place) for place in range(len(items))],
        )

    def grounds(self, index: Index, rows: Rows) -> list[reasons.Ground]:
        """What may speak for each of one group's rows."""
        quality = reasons.quality(index, rows.item, float(self.rating_scale.mean))
        return [quality, *self.context_grounds(index, rows)]

    def context_grounds(self, index: Index, rows: Rows) -> list[reasons.Ground]:
        """One for each context that one group's rows give."""
        found = []
        for which, value in enumerate(rows.contexts[:1, : self.contexts].ravel().tolist()):
            if value >= 0:
                without = replace(rows, contexts=rows.contexts.copy())
                without.contexts[:, which] = -1
                lifts = self.standard_ratings(index, rows) - self.standard_ratings(index, without)
                lifts = lifts * float(self.rating_scale.spread)
                found.append(reasons.context(index, rows.item, which, value, lifts))
        return found
