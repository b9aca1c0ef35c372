"""Triton's kernels, compiled for real GPUs with the arguments that the ops really pass."""

import json
import os
import subprocess
import sys

import pytest

from ..conftest import ROOT

pytest.importorskip("triton")

from ..gpu.standin.cuda_api import SHARED_KIB


@pytest.fixture(scope="module")
def compiled():
    done = subprocess.run(
        [sys.executable, "-m", "tests.ops.compile_triton"],
        cwd=ROOT,
        env={**os.environ, "TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("architecture", [80, 86, 89, 90, 120])
def test_every_kernel_fits_shared_memory_at_every_width_and_dtype(compiled, architecture):
    fits = [one for one in compiled["fits"] if one["architecture"] == architecture]
    assert sorted({one["kernel"] for one in fits}) == compiled["kernels"]
    room = SHARED_KIB[divmod(architecture, 10)] << 10
    too_large = [one for one in fits if one["shared_bytes"] > room]
    assert not too_large, "\n".join(
        "{configuration}: {shared_bytes}".format(**c) for c in too_large
    )


def test_every_kernel_compiles_to_machine_code(compiled):
    assert sorted({one["kernel"] for one in compiled["binaries"]}) == compiled["kernels"]
    for one in compiled["binaries"]:
        assert one["cubin_bytes"] > 0
        assert one["shared_bytes"] == one["shared_bytes_by_shortcut"], one["configuration"]
