"""`daga-fast train` as a whole process. On a CPU this takes minutes, so it needs --sweep."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from daga_fast.data import generate

from .conftest import DEVICE
from .test_group_ops import ON_GPU
from .workloads import GENERATED, weeplaces

pytestmark = [] if ON_GPU else pytest.mark.sweep
# Each run's limits in seconds: for training with validation, and for the whole process.
RUNS = {"daga": (None, 120), "daga-plus": (None, None)}
if ON_GPU:
    RUNS = {"daga, first run": (None, None), "daga": (3, 15), "daga-paper": (10, None)}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The data, and an empty cache for Triton's kernels."""
    cache, data = tmp_path_factory.mktemp("triton"), tmp_path_factory.mktemp("data")
    if weeplaces()[0] == "Weeplaces":
        return Path(os.environ.get("DAGA_FAST_DATA", "."), "weeplaces"), cache
    for name, table in generate.interactions(*GENERATED).items():
        table.to_csv(data / f"{name}.csv", index=False)
    return data, cache


@pytest.mark.parametrize("run", RUNS)
def test_train(record, folders, tmp_path, run):
    options = ["--model", run.split(",")[0], "--device", DEVICE.type, "--out", tmp_path]
    command = [sys.executable, "-m", "daga_fast", "train", folders[0], *options]
    started = time.perf_counter()
    subprocess.run(command, check=True, env={**os.environ, "TRITON_CACHE_DIR": str(folders[1])})
    whole = time.perf_counter() - started
    saved = json.loads((tmp_path / "model.json").read_text())
    assert saved["report"]["test"]["ndcg@20"] > 0.1
    times = {
        "epochs alone": sum(epoch["seconds"] for epoch in saved["history"]),
        "whole process": whole,
    }
    for (part, seconds), limit in zip(times.items(), RUNS[run], strict=True):
        record(f"train {run}", f"{weeplaces()[0]}, {part}", seconds, limit and limit * 1000)
