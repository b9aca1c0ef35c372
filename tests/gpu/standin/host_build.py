"""The CUDA module, built by the host's compiler with a loop in place of each launch."""

import functools
import hashlib
import importlib.util
import os
import subprocess
import sysconfig
from pathlib import Path

import pybind11

ROOT = Path(__file__).parents[3]
_FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]


@functools.cache
def cuda_on_host():
    compiler = [os.environ.get("CXX", "c++"), *os.environ.get("CXXFLAGS", "").split()]
    folders = ROOT / "csrc/cuda", ROOT / "csrc/shared"
    sources = b"".join(path.read_bytes() for f in folders for path in sorted(f.rglob("*.*")))
    key = hashlib.sha256(sources + " ".join(compiler).encode()).hexdigest()[:16]
    path = ROOT / "build/cuda-on-host" / (key + sysconfig.get_config_var("EXT_SUFFIX"))
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        includes = ROOT / "csrc", folders[0], pybind11.get_include(), sysconfig.get_path("include")
        source = ["-DMODULE_NAME=cuda_on_host", "-x", "c++", ROOT / "csrc/cuda/module.cu"]
        unfinished = path.with_suffix(f".{os.getpid()}")
        command = [*compiler, *_FLAGS, *(f"-I{f}" for f in includes), *source, "-o", unfinished]
        subprocess.run(command, check=True)
        unfinished.replace(path)
    spec = importlib.util.spec_from_file_location("cuda_on_host", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
