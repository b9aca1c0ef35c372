"""The report of `train` and `evaluate`."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data import DataOptions, Dataset, Index, Source, load
from ..data.dataset import EVENT_TABLES
from ..data.protocol import ADDED, SPLITS, TEST, TRAIN, VALIDATION
from ..models import Model, Rater
from . import ratings, synthetic
from .newer import as_test, with_newer_visits
from .ranking import KS, RELIABLE_GROUPS, HeldOut

VALIDATION_GROUPS = 5000  # early stopping looks at this many at most


def validation(
    kind: type[Model], data: Dataset, index: Index, new_items_only: bool
) -> Callable[[Model], np.ndarray]:
    """What training judges models of this kind by: their score on each validation case."""
    if issubclass(kind, Rater):
        return ratings.validation_errors(data, index)
    return HeldOut(data, VALIDATION, index, new_items_only, VALIDATION_GROUPS).values


class Judged(NamedTuple):
    """A model, and the data whose held-out events it is judged on."""

    model: Model
    data: Dataset
    is_newer: bool = False  # the test is every visit that came after training

    def report(self, new_items_only: bool, ks: tuple[int, ...]) -> dict[str, Any]:
        result = report(self.model, self.data, new_items_only, ks)
        if self.is_newer:
            result["notes"] = [note for note in result["notes"] if "for validation" not in note]
            result["notes"].append("the test is every group visit that is newer than the model")
        return result


def judged_on(source: Source, model: Model, trained: Dataset, options: DataOptions) -> Judged:
    """For other data. Visits that are newer than the model are all judged, by replay.
    Any other data is read and split as the training data was."""
    data = with_newer_visits(source, trained, options)
    is_newer = data is not None
    if data is None:
        data = without_trained(load(source, options, trained), trained)
        clock = {name: getattr(trained.protocol, name) for name in ("seconds_per_unit", "calendar")}
        replayed = trained.protocol.replayed and data.protocol.holdout == "time"
        data = data.with_protocol(replayed=replayed, **clock)
    if any(len(getattr(data, n)) != len(getattr(trained, n)) for n in ("users", "groups", "items")):
        model = copy.deepcopy(model)
        model.adapt(Index(data))
    return Judged(model, data, is_newer)


def report(
    model: Model, data: Dataset, new_items_only: bool, ks: tuple[int, ...] = KS
) -> dict[str, Any]:
    result: dict[str, Any] = {
        "validation": {},
        "test": {},
        "details": {},
        "notes": list(data.notes),
    }

    def judged(split: int, index: Index) -> tuple[dict[str, float], dict[str, Any]]:
        if isinstance(model, Rater):
            return ratings.report(model.refitted(index), data, split, index)
        return HeldOut(data, split, index, new_items_only).report(model.refitted(index), ks)

    index = Index(data.known_before(VALIDATION))
    for split in (VALIDATION, TEST):
        if split == TEST and data.protocol.carved_validation:
            index = Index(data.known_before(TEST))
        name = SPLITS[split]
        result[name], details = judged(split, index)
        result["details"][name] = details
        if not details:
            result["notes"].append(f"nothing is held out for {name}, so it has no metrics")
    test = result["details"]["test"]
    individuals = data.protocol.users_as_groups and not data.protocol.replayed
    if test and individuals and (made_up := synthetic.report(model.refitted(index), data, index)):
        test["synthetic_groups"] = made_up
    if added := sum(int((getattr(data, name)["split"] == ADDED).sum()) for name in EVENT_TABLES):
        result["notes"].append(
            f"{added:,} events were added after training, and are no part of the test"
        )
        if not isinstance(model, Rater) and (later := as_test(data)) is not None:
            metrics, details = HeldOut(later, TEST, index, new_items_only).report(model, ks)
            result["details"]["added"] = {**metrics, **details}
    if test and data.has_doubtful_rows:
        del index  # so that two are never held
        trusting, _ = judged(TEST, Index(data.with_doubtful_rows().known_before(TEST)))
        test["with_possible_copies"] = trusting
        shown = "rmse" if isinstance(model, Rater) else f"ndcg@{ks[len(ks) // 2]}"
        if trusting:
            result["notes"].append(
                "the metrics leave out rows that may be copies of held-out events; with those "
                f"rows, test {shown} is {trusting[shown]:.3f}, not {result['test'][shown]:.3f}"
            )
    if test and not test["reliable"]:
        unit = "ratings" if isinstance(model, Rater) else "groups"
        result["notes"].append(
            f"the metrics are unreliable: the test has {test[unit]} {unit}, under {RELIABLE_GROUPS}"
        )
    if test and not data.protocol.joined_histories and test.get("share_in_histories", 0) > 0.5:
        result["notes"].append(
            f"this published split leaks: {test['share_in_histories']:.1%} of test pairs already "
            "stand in a member's history"
        )
    return result


def without_trained(data: Dataset, trained: Dataset) -> Dataset:
    """`data` without the held-out events that a model has learned from, which would flatter it.

    Both must number their ids alike. A pair's repeats are counted off against each other.
    """
    changes, dropped = {}, 0
    for name in ("group_items", "group_ratings"):
        new, old = getattr(data, name), getattr(trained, name)
        keys = [c for c in ("owner", "item", "time", "rating") if c in new and c in old]

        def counted(events: pd.DataFrame, keys: list[str] = keys) -> pd.MultiIndex:
            return pd.MultiIndex.from_frame(events[keys].assign(n=events.groupby(keys).cumcount()))

        ordered = new.sort_values("split", kind="stable")
        learned = counted(ordered).isin(counted(old[old["split"] == TRAIN]))
        leaked = ordered.index[learned & (ordered["split"] > TRAIN)]
        dropped += len(leaked)
        changes[name] = new.assign(split=new["split"].mask(new.index.isin(leaked), TRAIN))
        if name == "group_items" and data.protocol.negatives is not None:
            kept = ~new.index[new["split"] == TEST].isin(leaked)
            data = data.with_protocol(negatives=data.protocol.negatives.take(kept.nonzero()[0]))
    if not dropped:
        return data
    note = f"{dropped:,} held-out events are not judged, as the model was trained on them"
    return replace(data, **changes, notes=[note, *data.notes])
