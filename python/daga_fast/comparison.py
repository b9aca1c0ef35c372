"""Several models and seeds on one data set, as one table."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from .data import DataOptions, Source, load
from .errors import InputError
from .models import setting_names
from .recommender import Recommender
from .settings import literal

_FOR_INTERACTIONS = ("popular", "votes", "usual", "daga", "daga-plus")
_FOR_RATINGS = ("ca-mcgrs-paper", "ca-mcgrs")


def _parse(entry: str) -> tuple[str, dict[str, Any]]:
    """A model with its own settings, as "daga:layers=1:aggregator=mean"."""
    name, *pairs = entry.split(":")
    if not all("=" in pair for pair in pairs):
        raise InputError(f"{entry!r} should look like daga:layers=1:aggregator=mean")
    return name, {
        setting: literal(value) for setting, value in (pair.split("=", 1) for pair in pairs)
    }


def compare(
    data: Source,
    models: Sequence[str] | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    *,
    settings: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    **common: Any,
) -> pd.DataFrame:
    """One row for each model: every test metric's mean over the seeds, and its "sd".

    A seed also decides any random split, and all models share that split.

    Args:
        models: names, each with any settings of its own, as "daga:layers=1".
        settings: for every model that has them.
        options: fields of `DataOptions`.
        common: `device`, `new_items_only` and `progress`, as for `Recommender`.
    """
    if not seeds:
        raise InputError("compare needs at least one seed")
    settings, runs = settings or {}, []
    for seed in seeds:
        dataset = load(data, DataOptions.of({"split_seed": seed, **(options or {})}))
        entries = models or (_FOR_RATINGS if dataset.group_items.empty else _FOR_INTERACTIONS)
        recommenders, unused = {}, set(settings)
        for entry in entries:  # all of them first, so that a slip shows before any training
            name, own = _parse(entry)
            shared = {
                setting: settings[setting] for setting in setting_names(name) if setting in settings
            }
            recommenders[entry] = Recommender(name, seed=seed, **common, **(shared | own))
            unused -= set(shared)
        if unused:
            raise InputError(f"none of the models has the setting {unused.pop()!r}")
        for entry in list(recommenders):
            fitted = recommenders.pop(entry).fit(dataset)
            if not fitted.report["test"]:
                raise InputError("nothing is held out for the test, so there is nothing to compare")
            seconds = sum(epoch["seconds"] for epoch in fitted.history)
            runs.append({"model": entry, **fitted.report["test"], "seconds": seconds})
    by_model = pd.DataFrame(runs).groupby("model", sort=False)
    return by_model.mean().join(by_model.std().fillna(0).add_suffix(" sd")).reset_index()
