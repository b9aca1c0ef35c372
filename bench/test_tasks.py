"""Whole tasks as a user meets them: `daga-fast train`, then requests to the model that it made."""

import itertools
import os
import subprocess
import sys
import time
from functools import cache

import numpy as np
import pytest

from daga_fast import Recommender
from daga_fast.data import generate

from .data import GENERATED, weeplaces, weeplaces_folder
from .device import DEVICE, ON_GPU
from .results import OURS

GROUPS, RATINGS = 10_000, 5000
DEFAULT, RATER = "the default model", "the default rating model"
ON_CPU_SWEPT = [] if ON_GPU else [pytest.mark.sweep]
# For the whole process, in seconds.
TRAINING_LIMITS = {"daga": 15} if ON_GPU else {"daga": 120}


def write(tables, folder):
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    """train(model) gives the trained model and the seconds that its command took."""
    # With a GPU the first command also compiles the kernels and checks them, as a first use does.
    caches = tmp_path_factory.mktemp("caches")
    environment = {**os.environ, "TRITON_CACHE_DIR": str(caches), "XDG_CACHE_HOME": str(caches)}

    @cache
    def trained(model):
        out, data = (tmp_path_factory.mktemp(name) for name in ("model", "data"))
        if model == RATER:
            write(generate.ratings(RATINGS, groups=300, items=100), data)
            options = ["--criteria", "food,price,noise", "--contexts", "occasion"]
        else:
            data = weeplaces_folder() or write(generate.interactions(*GENERATED), data)
            options = [] if model == DEFAULT else ["--model", model]
        command = ["-m", "daga_fast", "train", data, "--device", DEVICE.type, "--out", out]
        started = time.perf_counter()
        subprocess.run([sys.executable, *command, *options], check=True, env=environment)
        seconds = time.perf_counter() - started
        return Recommender.load(out, DEVICE), seconds

    return trained


def data_of(model):
    return f"{RATINGS:,} generated ratings" if model == RATER else weeplaces()[0]


def rosters(data, count):
    chosen = np.random.default_rng(0).choice(len(data.groups), count)
    return [data.users.names[data.members[group]].tolist() for group in chosen]


@pytest.mark.parametrize(
    "model",
    [DEFAULT, RATER, *(pytest.param(name, marks=ON_CPU_SWEPT) for name in ("daga", "daga-paper"))],
)
def test_train(record, train, model):
    trained, seconds = train(model)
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
def test_one_group(race, train, model):
    trained = train(model)[0]
    groups = itertools.cycle(rosters(trained.data, GROUPS))
    race(
        f"`recommend`, {model}",
        data_of(model),
        OURS,
        lambda: trained.recommend(next(groups)),
        limit_ms=2 if model == DEFAULT else None,
        seconds=2,
        memory=False,
    )


@pytest.mark.parametrize("model", [DEFAULT, RATER, pytest.param("daga", marks=ON_CPU_SWEPT)])
def test_many_groups(race, train, model):
    trained = train(model)[0]
    groups = rosters(trained.data, GROUPS // 10 if model == RATER else GROUPS)
    wanted_rate = {DEFAULT: 10_000, "daga": 300_000 if ON_GPU else None}.get(model)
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


def test_help(race):
    command = [sys.executable, "-m", "daga_fast", "--help"]
    run = lambda: subprocess.run(command, check=True, capture_output=True)  # noqa: E731
    race("`daga-fast --help`", "", OURS, run, limit_ms=300, memory=False)
