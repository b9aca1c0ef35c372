"""Whole tasks as a user meets them: `daga-fast train`, then requests to the model that it made."""

import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from daga_fast import Recommender

from .data import weeplaces
from .device import DEVICE, ON_GPU
from .results import OURS
from .trained import DEFAULT, RATER, RATINGS, train

GROUPS = 10_000
ON_CPU_SWEPT = [] if ON_GPU else [pytest.mark.sweep]
# For the whole process, in seconds.
TRAINING_LIMITS = {"daga": 15} if ON_GPU else {"daga": 53.5, DEFAULT: 30}


def data_of(model):
    return f"{RATINGS:,} generated ratings" if model == RATER else weeplaces()[0]


def rosters(data, count):
    chosen = np.random.default_rng(0).choice(len(data.groups), count)
    return [data.users.names[data.members[group]].tolist() for group in chosen]


@pytest.mark.parametrize(
    "model",
    [DEFAULT, RATER, *(pytest.param(name, marks=ON_CPU_SWEPT) for name in ("daga", "daga-paper"))],
)
def test_train(record, model):
    folder, seconds = train(model)
    trained = Recommender.load(folder, DEVICE)
    if model != RATER:
        assert trained.report["test"]["ndcg@20"] > 0.1
    limit = TRAINING_LIMITS.get(model)
    record(f"`daga-fast train`, {model}", data_of(model), seconds, limit and limit * 1000)
    if ON_GPU and model.startswith("daga"):
        epochs = sum(epoch["seconds"] for epoch in trained.history)
        record(
            f"the epochs of {model}", data_of(model), epochs, 3000 if model == "daga" else 10_000
        )


@pytest.mark.parametrize("model", [DEFAULT, RATER, pytest.param("daga", marks=ON_CPU_SWEPT)])
def test_one_group(race, model):
    trained = Recommender.load(train(model).folder, DEVICE)
    groups = itertools.cycle(rosters(trained.data, GROUPS))
    race(
        f"`recommend`, {model}",
        data_of(model),
        OURS,
        lambda: trained.recommend(next(groups)),
        limit_ms=1 if model == DEFAULT else None,
        seconds=2,
        memory=False,
    )


@pytest.mark.parametrize("model", [DEFAULT, RATER, pytest.param("daga", marks=ON_CPU_SWEPT)])
def test_many_groups(race, model):
    trained = Recommender.load(train(model).folder, DEVICE)
    groups = rosters(trained.data, GROUPS // 10 if model == RATER else GROUPS)
    wanted_rate = {DEFAULT: 20_000, "daga": 300_000 if ON_GPU else None}.get(model)
    race(
        f"`recommend_many`, {model}",
        data_of(model),
        OURS,
        lambda: trained.recommend_many(groups),
        count=len(groups),
        unit="groups",
        limit_ms=wanted_rate and 1000 * len(groups) / wanted_rate,
        memory=False,
    )


def test_add(race):
    trained = Recommender.load(train(DEFAULT).folder, DEVICE)
    data, rng = trained.data, np.random.default_rng(0)
    pairs = zip(*(rng.choice(ids.names, 500) for ids in (data.groups, data.items)), strict=True)
    events = itertools.cycle([pd.DataFrame([pair], columns=["group", "item"]) for pair in pairs])
    trained.recommend(group=data.groups.names[0])
    run = lambda: trained.add({"group_items": next(events)})  # noqa: E731
    race("`add` of one event", data_of(DEFAULT), OURS, run, limit_ms=2, memory=False)


def test_help(race):
    command = [sys.executable, "-m", "daga_fast", "--help"]
    run = lambda: subprocess.run(command, check=True, capture_output=True)  # noqa: E731
    race("`daga-fast --help`", "", OURS, run, limit_ms=300, memory=False)
