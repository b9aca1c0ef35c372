"""The `target` fixture runs a test on every set of kernels that this machine can run."""

import hashlib
import importlib.util
import os
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pybind11
import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from daga_fast.runtime import backends as _native
from daga_fast.runtime import buffers as _buffers

ROOT = Path(__file__).parents[1]
GPU = "cuda" if torch.cuda.is_available() else "gpu-on-host"


@dataclass
class Target:
    name: str
    device: str

    @property
    def gpu(self):
        return self.name == GPU

    @property
    def half(self):
        """The 16-bit type to test. Triton's interpreter multiplies bfloat16 wrongly."""
        return torch.float16 if self.name == "gpu-on-host" else torch.bfloat16


class GpuOnHost(_native.Gpu):
    """The GPU code path on CPU tensors: CUDA built by the host compiler, Triton interpreted."""

    def __init__(self, module):
        super().__init__()
        self.module, self.missing = module, {}

    def stream(self, device):
        return 0


@pytest.fixture(scope="session")
def cuda_on_host(request):
    compiler = [os.environ.get("CXX", "c++"), *os.environ.get("CXXFLAGS", "").split()]
    sources = b"".join(p.read_bytes() for p in sorted((ROOT / "csrc").rglob("*.*")))
    key = hashlib.sha256(sources + " ".join(compiler).encode()).hexdigest()[:16]
    path = request.config.cache.mkdir("cuda") / (key + sysconfig.get_config_var("EXT_SUFFIX"))
    if not path.exists():
        folders = ROOT / "csrc", ROOT / "csrc/cuda", pybind11.get_include()
        includes = [f"-I{folder}" for folder in (*folders, sysconfig.get_path("include"))]
        flags = [
            "-std=c++17",
            "-O1",
            "-shared",
            "-fPIC",
            "-fvisibility=hidden",
            "-fno-strict-aliasing",
        ]
        source = ["-DMODULE_NAME=cuda_on_host", "-x", "c++", ROOT / "csrc/cuda/module.cu"]
        subprocess.run([*compiler, *flags, *includes, *source, "-o", path], check=True)
    spec = importlib.util.spec_from_file_location("cuda_on_host", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def mend_interpreter(monkeypatch):
    """Triton 3.6 reads a loop's bound as int() of a 1-D array, which new NumPy refuses."""
    from triton.runtime import interpreter

    def patch(tensor, scope, original=interpreter._patch_lang_tensor):
        original(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch)


@pytest.fixture(params=[*_native.Cpu.instruction_sets(), GPU])
def target(request, monkeypatch):
    name = request.param
    if name == "gpu-on-host":
        if pytest.importorskip("triton").__version__.startswith("3.6."):
            mend_interpreter(monkeypatch)
        kernels = GpuOnHost(request.getfixturevalue("cuda_on_host"))
        monkeypatch.setitem(_native.BACKENDS, "cpu", kernels)
    elif name != "cuda":
        monkeypatch.setitem(_native.BACKENDS, "cpu", _native.Cpu(name))

    # Fresh buffers hold NaN, so that an element that a kernel leaves unwritten shows.
    def poisoned(tensor, *args, original=torch.Tensor.new_empty, **kwargs):
        made = original(tensor, *args, **kwargs)
        return made.fill_(torch.nan) if made.is_floating_point() else made

    def borrow(size, original=_buffers._borrow):
        block = original(size)
        block.fill(255)
        return block

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)
    monkeypatch.setattr(_buffers, "_borrow", borrow)
    yield Target(name, "cuda" if name == "cuda" else "cpu")
    _native.check_errors()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
