"""The default model through `Recommender` and the command line, from ids to ids."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from daga_fast import Recommender

from .conftest import DEVICE
from .test_group_ops import ON_GPU
from .workloads import weeplaces

GROUPS = 10_000


@pytest.fixture(scope="module")
def model():
    """Briefly trained, which costs the same to serve, and with DAGA blended in, the slower case."""
    brief = {"pretrain_epochs": 2, "epochs": 1, "evidence_steps": 100}
    fitted = Recommender("daga-plus", device=DEVICE, **brief).fit(weeplaces()[1])
    fitted.model.blend.fill_(0.1)
    return fitted


@pytest.fixture(scope="module")
def rosters():
    data = weeplaces()[1]
    chosen = np.random.default_rng(0).choice(len(data.groups), GROUPS)
    return [data.users.names[data.members[group]].tolist() for group in chosen]


def test_one_call(race, model, rosters):
    stream = itertools.cycle(rosters)
    run = lambda: model.recommend(next(stream))  # noqa: E731
    race(
        "recommend",
        f"{weeplaces()[0]}, one group",
        "ours",
        run,
        limit_ms=2,
        seconds=2,
        memory=False,
    )


def test_batch(race, model, rosters):
    limit = 1000 * GROUPS / (300_000 if ON_GPU else 10_000)
    run = lambda: model.recommend_many(rosters)  # noqa: E731
    race(
        "recommend_many",
        f"{weeplaces()[0]}, {GROUPS} groups",
        "ours",
        run,
        limit_ms=limit,
        memory=False,
    )


def test_help(race):
    command = [sys.executable, "-m", "daga_fast", "--help"]
    run = lambda: subprocess.run(command, check=True, capture_output=True)  # noqa: E731
    race("daga-fast --help", "whole process", "ours", run, limit_ms=300, memory=False)
