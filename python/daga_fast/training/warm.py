"""A run that starts from an earlier model."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..data import DataOptions, Dataset, Source, load, removal
from ..data.protocol import TRAIN
from ..errors import InputError
from ..models import MODELS, Model
from ..models.own import Choice, name_of
from ..models.warm import Matches, take_over
from ..storage.trained import Trained
from .earlier_events import earlier_splits, without_earlier_training

LEAST_EFFORT = 0.15  # the share of a cold run's epochs, where few events are new


class WarmStart:
    """`asked` is the model that the caller named, if any."""

    def __init__(self, earlier: Trained, asked: Choice | None) -> None:
        self.earlier = earlier
        # A run may have served a baseline in place of the model that it trained.
        trained = earlier.run.get("model", earlier.name)
        is_own = earlier.name not in MODELS
        self.choice: Choice = asked or (type(earlier.model) if is_own else trained)
        if name_of(self.choice) not in (earlier.name, trained):
            raise InputError(
                f"{name_of(self.choice)} cannot start from a model of another kind, {earlier.name}"
            )
        same_kind = name_of(self.choice) == earlier.name
        self.has_weights = same_kind and any(True for _ in earlier.model.parameters())
        self._settings = dataclasses.asdict(earlier.model.settings) if same_kind else {}

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._settings, **given}

    def without_removed(self, data: Dataset) -> Dataset:
        return removal.with_tombstones(data, self.earlier.data.removed.tombstones)

    def load(self, source: Source, options: DataOptions) -> Dataset:
        """Drawn anew, a random split would hold out mostly what the earlier model trained on, and
        little test would remain. So known events stay where they were, unless the caller asks for
        another split."""
        before, deciding = self.earlier.options, ("split", "shares", "split_seed")
        if any(getattr(options, name) != getattr(before, name) for name in deciding):
            return load(source, options)
        return load(source, options, redraw=partial(earlier_splits, earlier=self.earlier.data))

    def honestly_split(self, data: Dataset) -> Dataset:
        return without_earlier_training(data, self.earlier.data) if self.has_weights else data

    def effort(self, data: Dataset) -> float:
        """The share of the training events that the earlier model cannot have seen."""

        def count(some: Dataset) -> int:
            tables = (some.user_items, some.group_items, some.user_ratings, some.group_ratings)
            return sum(int((table["split"] == TRAIN).sum()) for table in tables)

        return max(1 - count(self.earlier.data) / max(count(data), 1), LEAST_EFFORT)

    def copy_weights(self, model: Model, data: Dataset) -> None:
        earlier = self.earlier
        before, now = _inputs(earlier.model, earlier.data), _inputs(model, data)
        try:
            for name, value in now.items():
                if value != before[name]:
                    raise InputError(f"it was trained with {name} {before[name]}, not {value}")
            take_over(model, earlier.model, Matches(data, earlier.data))
        except InputError as error:
            settings = dataclasses.asdict(model.settings)
            other = [f"{n} = {v!r}" for n, v in self._settings.items() if settings[n] != v]
            hint = f" (it has {', '.join(other)})" if other else ""
            raise InputError(f"cannot start from that {earlier.name}: {error}{hint}") from error

    def note(self) -> str:
        if self.has_weights:
            return "this run started from an earlier model's weights"
        return f"{self.earlier.name} has no weights to start from, so this run started from none"


def _inputs(model: Model, data: Dataset) -> dict[str, Any]:
    """What gives the weights their meaning."""
    return {
        "the criteria": data.criteria,
        "the contexts": list(data.contexts),
        "a split by time": data.protocol.replayed,
        "individuals alone": data.protocol.users_as_groups,
        "requests that may give": sorted(model.situations),
    }
