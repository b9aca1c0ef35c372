"""The command that docs/gpu.md gives for the stand-in."""

import json
import subprocess
import sys

import pytest

from daga_fast import Recommender

from ..conftest import GPU, ROOT
from ..support import town, write
from .test_models import tiny


@pytest.mark.skipif(GPU == "cuda", reason="this machine has a real GPU")
def test_daga_fast_trains_on_the_stand_in(tmp_path):
    data, out = write(town(users=40, items=60, groups=40), tmp_path / "data"), tmp_path / "model"
    words = ["train", data, "--model", "daga", "--device", "cuda", "--out", out, "--json"]
    words += [f"--set={name}={value}" for name, value in tiny("daga").items()]
    done = subprocess.run(
        [sys.executable, "-m", "tests.gpu", *words], cwd=ROOT, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    on_cpu = Recommender.load(out).evaluate()["test"]
    assert json.loads(done.stdout)["test"] == pytest.approx(on_cpu, abs=1e-4)
