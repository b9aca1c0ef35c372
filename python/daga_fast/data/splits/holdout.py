"""Holds events out for validation and test."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...errors import InputError
from ..assemble import NO_SPLIT
from ..dataset import Dataset
from ..options import DataOptions
from ..protocol import TEST, TRAIN, VALIDATION

PERSISTENT_VISITS = 3  # the median visits of a group from which groups count as persistent


def split(data: Dataset, options: DataOptions) -> Dataset:
    """Obeys a given split unless `options.split` asks for another."""
    rng = np.random.default_rng(options.split_seed)
    ratings, visits = data.group_ratings, data.group_items
    if (ratings["split"] == NO_SPLIT).any():
        ratings = ratings.assign(split=_at_random(len(ratings), options.shares, rng))
    data = replace(data, group_ratings=ratings)
    if visits.empty:
        return data
    if options.split == "auto" and (visits["split"] != NO_SPLIT).all():
        return _as_given(data, options, rng)
    holdout = options.split
    if holdout == "time" and not data.timed:
        raise InputError("a split by time needs a time column in group_items")
    if holdout == "auto":
        persist = visits["owner"].value_counts().median() >= PERSISTENT_VISITS
        persist |= data.protocol.users_as_groups  # a user held out whole would have no history
        spread = data.timed and len(np.unique(_by_time(visits["time"], options.shares))) > 1
        holdout = "time" if spread else "event" if persist else "group"
    if holdout == "time":
        splits = _by_time(visits["time"], options.shares)
    elif holdout == "group":
        groups, which = np.unique(visits["owner"], return_inverse=True)
        splits = _at_random(len(groups), options.shares, rng)[which]
    else:
        splits = _at_random(len(visits), options.shares, rng)
    resplit = replace(data, group_items=visits.assign(split=splits))
    return _histories_follow(resplit.with_protocol(holdout=holdout, negatives=None))


def _as_given(data: Dataset, options: DataOptions, rng: np.random.Generator) -> Dataset:
    visits = data.group_items
    train, held = visits[visits["split"] == TRAIN], visits[visits["split"] > TRAIN]
    if train.empty:
        raise InputError("no group visit is marked train")
    if data.timed and len(held) and train["time"].max() <= held["time"].min():
        holdout = "time"
    else:
        holdout = "event" if held["owner"].isin(train["owner"]).mean() > 0.5 else "group"
    data = data.with_protocol(holdout=holdout)
    if not (visits["split"] == VALIDATION).any():
        share = options.shares[0]
        if holdout == "time":
            carved = _by_time(train["time"], [share, 0]) > TRAIN
        else:
            carved = hide(train["owner"].to_numpy(), holdout == "group", share, rng)
        splits = visits["split"].copy()
        splits[train.index[carved]] = VALIDATION
        data = replace(data, group_items=visits.assign(split=splits))
        data = data.with_protocol(carved_validation=True)
    return _histories_follow(data)


def _at_random(count: int, held_out: list[float], rng: np.random.Generator) -> np.ndarray:
    splits = np.empty(count, np.int8)
    ends = [int(round(share, 9) * count) for share in (1 - sum(held_out), 1 - held_out[1])]
    splits[rng.permutation(count)] = np.searchsorted(np.maximum(ends, 1), np.arange(count), "right")
    return splits


def _by_time(times: pd.Series, held_out: list[float]) -> np.ndarray:
    """Events at one time stay together."""
    cuts = np.quantile(times, [1 - sum(held_out), 1 - held_out[1]], method="lower")
    return np.searchsorted(cuts, times, "left").astype(np.int8)


def _histories_follow(data: Dataset) -> Dataset:
    """Under a split by time, what members did after a cut-off is held out too."""
    own, visits = data.user_items, data.group_items
    if data.protocol.holdout != "time" or "time" not in own:
        return data
    splits = np.zeros(len(own), np.int8)
    for later in (VALIDATION, TEST):
        splits[own["time"] >= visits["time"][visits["split"] >= later].min()] = later
    return replace(data, user_items=own.assign(split=splits))


def hide(groups: np.ndarray, whole: bool, share: float, rng: np.random.Generator) -> np.ndarray:
    if whole:
        return (rng.random(groups.max() + 1) < share)[groups]
    return rng.random(len(groups)) < share
