"""Several models and seeds on one data set, as one table."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .data import DataOptions, Dataset, Source, load
from .errors import InputError
from .evaluation.metrics import intervals
from .evaluation.ranking import SELECTION
from .models import setting_names
from .models.own import Choice, name_of
from .recommender import Recommender
from .settings import literal

Entry = Choice | tuple[Choice, Mapping[str, Any]]


@dataclass(frozen=True)
class _Candidate:
    """A model with one value for each setting."""

    label: str
    entry: int  # the place in `models` that it comes from
    model: Choice
    settings: dict[str, Any]


def compare(
    data: Source,
    models: Sequence[Entry] | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    *,
    settings: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    **common: Any,
) -> pd.DataFrame:
    """One row for each model: every test metric's mean over the seeds, and its "sd". Validation,
    paired differences from the first model and the winner follow (docs/research.md).

    A seed also decides any random split, and all models share that split.

    Args:
        models: names or classes, each with any settings of its own, as "daga:layers=1" or
            (MyModel, {"width": 8}).
        settings: for every model that has them. A list, here or above, gives a row for each value.
        options: fields of `DataOptions`.
        common: `device`, `new_items_only` and `progress`, as for `Recommender`.
    """
    if not seeds:
        raise InputError("compare needs at least one seed")
    runs: list[dict[str, Any]] = []
    cases: dict[str, list[pd.DataFrame]] = {}
    for seed in seeds:
        dataset = load(data, DataOptions.of({"split_seed": seed, **(options or {})}))
        entries = models or _usual_models(dataset)
        candidates = _candidates(entries, settings or {})
        # All of them first, so that a slip shows before any training.
        waiting = {
            c.label: Recommender(c.model, seed=seed, **common, **c.settings) for c in candidates
        }
        for label in list(waiting):
            fitted = waiting.pop(label).fit(dataset)
            if not fitted.report["test"]:
                raise InputError("nothing is held out for the test, so there is nothing to compare")
            if not fitted.report["validation"] and len(candidates) > len(entries):
                raise InputError("nothing is held out for validation, to choose among settings by")
            seconds = sum(epoch["seconds"] for epoch in fitted.history)
            validation = {f"validation {m}": v for m, v in fitted.report["validation"].items()}
            runs.append({"model": label, **fitted.report["test"], "seconds": seconds, **validation})
            cases.setdefault(label, []).append(fitted.per_group())
    by_model = pd.DataFrame(runs).groupby("model", sort=False)
    table = by_model.mean().join(by_model.std().fillna(0).add_suffix(" sd"))
    table = table[sorted(table, key=lambda column: column.startswith("validation "))]
    choices = _choices(table, candidates)
    first = cases[choices["chosen"].idxmax()]
    differences = pd.DataFrame([_differences(cases[m], first) for m in table.index], table.index)
    return pd.concat([table, differences, choices], axis=1).reset_index()


def _usual_models(data: Dataset) -> tuple[str, ...]:
    individuals = data.protocol.users_as_groups
    if data.group_items.empty:
        return ("personal-ratings",) if individuals else ("ca-mcgrs-paper", "ca-mcgrs")
    if individuals and not data.timed:
        return "popular", "ease", "personal"
    return "popular", "votes", "usual", "daga", "daga-plus"


def _candidates(entries: Sequence[Entry], shared: Mapping[str, Any]) -> list[_Candidate]:
    found: dict[str, _Candidate] = {}
    unused = set(shared)
    for place, entry in enumerate(entries):
        model, own = _parse(entry)
        names = setting_names(model)
        unused -= set(names)
        every = {n: _values(n, v) for n, v in {**shared, **own}.items() if n in names or n in own}
        for values in itertools.product(*every.values()):
            chosen = dict(zip(every, values, strict=True))
            shown = [f"{n}={v}" for n, v in chosen.items() if n in own or len(every[n]) > 1]
            as_typed = isinstance(entry, str) and all(len(v) == 1 for v in every.values())
            label = str(entry) if as_typed else ":".join([name_of(model), *shown])
            candidate = _Candidate(label, place, model, chosen)
            if found.setdefault(label, candidate).model != model:
                raise InputError(f"two of the models are named {label}")
    if unused:
        raise InputError(f"none of the models has the setting {unused.pop()!r}")
    return list(found.values())


def _parse(entry: Entry) -> tuple[Choice, Mapping[str, Any]]:
    """A model with its own settings, as "daga:layers=1:aggregator=mean"."""
    if not isinstance(entry, str):
        return entry if isinstance(entry, tuple) else (entry, {})
    name, *pairs = entry.split(":")
    if not all("=" in pair for pair in pairs):
        raise InputError(f"{entry!r} should look like daga:layers=1:aggregator=mean")
    return name, {
        setting: literal(value) for setting, value in (pair.split("=", 1) for pair in pairs)
    }


def _values(name: str, value: Any) -> list[Any]:
    """The values to try. As text, a list needs no quotes: [mean,max]."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = [literal(part.strip()) for part in value[1:-1].split(",")]
    values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not values:
        raise InputError(f"the list for {name} is empty")
    return values


def _choices(table: pd.DataFrame, candidates: list[_Candidate]) -> pd.DataFrame:
    """On validation alone: each entry's best settings, and the best row of the first's kind."""
    validation = table.reindex(columns=[f"validation {m}" for m in ("rmse", SELECTION)])
    rates = validation["validation rmse"].notna()
    merit = validation[f"validation {SELECTION}"].mask(rates, -validation["validation rmse"])
    best = merit.fillna(-np.inf).groupby(np.array([c.entry for c in candidates])).idxmax()
    rivals = merit[rates == rates.iloc[0]].dropna()
    winner = table.index.isin(rivals.nlargest(1).index)
    return pd.DataFrame({"chosen": table.index.isin(best), "winner": winner}, table.index)


def _differences(ours: list[pd.DataFrame], first: list[pd.DataFrame]) -> dict[str, float]:
    """From each seed's cases. A group's cases are resampled together, across the seeds too."""
    if list(ours[0]) != list(first[0]):  # one ranks and the other rates
        return {}
    by_seed = [_case_differences(a, b) for a, b in zip(ours, first, strict=True)]
    # Each seed counts alike, as in the table's means.
    mean_cases = np.mean([len(cases) for cases in by_seed])
    pooled = pd.concat([cases * (mean_cases / len(cases)) for cases in by_seed])
    groups, _ = pd.factorize(pd.concat(ours)["group"])
    values = {str(metric): column.to_numpy() for metric, column in pooled.items()}
    found = {}
    for metric, (low, high) in intervals(values, groups).items():
        found[f"{metric} difference"] = float(values[metric].mean())
        found |= {f"{metric} difference low": low, f"{metric} difference high": high}
    return found


def _case_differences(ours: pd.DataFrame, first: pd.DataFrame) -> pd.DataFrame:
    """Values whose mean is the difference of each metric."""
    if "error" not in ours:
        return ours.filter(like="@") - first.filter(like="@")
    found = {}
    for suffix in ("", "_without_criteria"):
        a, b = ours[f"error{suffix}"], first[f"error{suffix}"]
        both_rmse = np.sqrt((a**2).mean()) + np.sqrt((b**2).mean())
        found[f"rmse{suffix}"] = (a**2 - b**2) / (both_rmse or 1)  # x - y = (x² - y²) / (x + y)
        found[f"mae{suffix}"] = a.abs() - b.abs()
    return pd.DataFrame(found)
