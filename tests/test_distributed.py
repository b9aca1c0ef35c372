"""Two gloo processes on loopback against one process."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from daga_fast import Recommender
from daga_fast.data import Index, load
from daga_fast.errors import InputError
from daga_fast.models.daga.model import DagaModel
from daga_fast.models.daga.settings import DagaSettings
from daga_fast.models.phases import Job
from daga_fast.training import distributed

from .conftest import ROOT
from .support import NETWORK, QUICK, town, write


def gradients(sampled_items):
    """The mean gradient of two batches. Each has its own seed, so the negatives are the same
    whichever process takes it."""
    data = load(town())
    torch.manual_seed(0)
    model = DagaModel(
        data, DagaSettings(**NETWORK, precision="float32", sampled_items=sampled_items)
    )
    phase = model.phases(Job(Index(data.up_to(0)), None))[-1]
    mine = distributed.shard(list(enumerate(phase.batches(np.random.default_rng(0))[:2])))
    for seed, batch in mine:
        torch.manual_seed(seed)
        (phase.loss(batch) / len(mine)).backward()
    distributed.average_gradients(model.parameters())
    return [p.grad.to_dense() for p in model.parameters()]


def two_processes(*words):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    done = subprocess.run(
        [sys.executable, *launcher.split(), "-m", *map(str, words)],
        cwd=ROOT,
        env={**os.environ, "GLOO_SOCKET_IFNAME": loopback},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_gradients_and_resume(tmp_path):
    two_processes("tests.test_distributed", tmp_path)
    shared = torch.load(tmp_path / "gradients.pt")
    torch.testing.assert_close(shared, [gradients(0), gradients(20)])
    resumed, unbroken = (
        Recommender.load(tmp_path / name).model.state_dict() for name in ("resumed", "unbroken")
    )
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


def test_the_same_command_gives_one_result_with_one_process_metrics(tmp_path):
    data = write(town(groups=12_000), tmp_path / "data")  # enough test groups for two shards
    settings = [word for name, value in QUICK.items() for word in ("--set", f"{name}={value}")]
    report = json.loads(
        two_processes("daga_fast", "train", data, "--out", tmp_path / "m", "--json", *settings)
    )
    assert report["test"] == pytest.approx(Recommender.load(tmp_path / "m").evaluate()["test"])


@pytest.mark.parametrize("local_rank", [0, 1])
def test_more_processes_than_gpus_is_an_error_in_each(stand_in, monkeypatch, local_rank):
    for name, value in {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "LOCAL_RANK": local_rank}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(InputError, match=r"2 processes .* torch finds 1; pass --nproc-per-node 1"):
        Recommender("daga", device="cuda").fit(town())


def each_process(folder):
    from daga_fast.training import trainer

    distributed.join(torch.device("cpu"))
    found = [gradients(0), gradients(20)]
    distributed.on_first(lambda: torch.save(found, f"{folder}/gradients.pt"))

    def fit(name, **options):
        Recommender("daga", **NETWORK).fit(town(), out=f"{folder}/{name}", **options)

    def stop(*_):
        raise InterruptedError

    fit("unbroken")
    trainer.CHECKPOINT_SECONDS, Job.validate, validate = 0, stop, Job.validate
    with pytest.raises(InterruptedError):
        fit("resumed")  # at the first validation
    Job.validate = validate
    fit("resumed", resume=True)
    distributed.leave()
    assert not any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))


if __name__ == "__main__":
    each_process(sys.argv[1])
