"""The `target` fixture runs a test on every set of kernels that this machine can run."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from daga_fast import ops

from . import backends
from .gpu.standin import stand_in_gpu

ROOT = Path(__file__).parents[1]
GPU = "cuda" if torch.cuda.is_available() else "gpu-on-host"


@dataclass
class Target:
    name: str
    device: str
    half = torch.bfloat16  # the 16-bit type that every target takes

    @property
    def gpu(self):
        return self.name == GPU


@pytest.fixture
def stand_in():
    """The stand-in GPU's `Device`."""
    if GPU == "cuda":
        pytest.skip("this machine has a real GPU")
    pytest.importorskip("triton")
    with stand_in_gpu() as device:
        yield device


@pytest.fixture(params=[GPU])
def gpu(request):
    """Makes `cuda` usable: the real GPU, or else the stand-in."""
    if request.param == "gpu-on-host":
        request.getfixturevalue("stand_in")
    return torch.device("cuda", 0)


@pytest.fixture(params=[*backends.INSTRUCTION_SETS, GPU])
def target(request):
    name = request.param
    if name == "gpu-on-host":
        request.getfixturevalue("stand_in")

    # Fresh buffers hold NaN, so that an element that a kernel leaves unwritten shows.
    def poisoned(tensor, *args, original=torch.Tensor.new_empty, **kwargs):
        made = original(tensor, *args, **kwargs)
        return made.fill_(torch.nan) if made.is_floating_point() else made

    with pytest.MonkeyPatch.context() as patch:
        if name != GPU:
            backends.use_instruction_set(patch, name)
        patch.setattr(torch.Tensor, "new_empty", poisoned)
        backends.poison_pooled_buffers(patch)
        yield Target(name, "cuda" if name == GPU else "cpu")
        ops.check_errors()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
