"""Visits that came after a model was trained, as a test of that model."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..data import DataOptions, Dataset, Source
from ..data.load import is_published
from ..data.protocol import ADDED, TEST, TRAIN
from ..data.updates import with_events


def with_newer_visits(source: Source, trained: Dataset, options: DataOptions) -> Dataset | None:
    """`as_test` of the model's data with the source added, if that has newer group visits."""
    if not trained.timed or (not isinstance(source, Mapping) and is_published(source)):
        return None
    with warnings.catch_warnings(action="ignore"):
        both = with_events(trained, source, options)
    fresh = both.group_items["time"][len(trained.group_items) :]
    listed_again = len(both.group_items) == len(trained.group_items)
    newest = trained.up_to(TEST).group_items["time"].max()
    return as_test(both) if listed_again or (fresh > newest).any() else None


def as_test(data: Dataset) -> Dataset | None:
    """Every added group visit that is newer than the rest is the test, and all else is known."""
    if not data.timed:
        return None
    visits = data.group_items
    newest = visits["time"][visits["split"] < ADDED].max()
    newer = (visits["split"] == ADDED) & ~(visits["time"] <= newest) & visits["time"].notna()
    if not newer.any():
        return None
    return replace(
        data,
        group_items=visits.assign(split=np.where(newer, TEST, TRAIN).astype(np.int8)),
        user_items=data.user_items.assign(split=np.int8(TRAIN)),
        notes=[],
    ).with_protocol(replayed=True, carved_validation=False, negatives=None)
