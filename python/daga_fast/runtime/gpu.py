"""A GPU's backend."""

import importlib
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from types import ModuleType
from typing import ClassVar

import torch
from torch import Tensor

from . import toolchain, torch_private
from .backend import Argument, Backend
from .faults import Fault

# What each public op's GPU kernels are written in.
OP_LANGUAGES = {
    "factor_attention": "CUDA",
    "group_pool": "CUDA",
    "discriminator_loss": "CUDA",
    "history_bag": "CUDA",
    "factor_mlp": "Triton",
    "catalog_cross_entropy": "Triton",
    "catalog_topk": "Triton",
    "dense_block": "Triton",
}
_LANGUAGES = OP_LANGUAGES | {"adam": "CUDA", "sampled_cross_entropy": "Triton"}


def by_op(*, cuda: str | None, triton: str | None) -> dict[str, str]:
    """Each language's problem, if it has one, for every op that is written in it."""
    problems = {"CUDA": cuda, "Triton": triton}
    return {op: found for op, language in _LANGUAGES.items() if (found := problems.get(language))}


def describe(op: str, missing: Mapping[str, str]) -> str:
    return f"plain PyTorch: {missing[op]}" if op in missing else _LANGUAGES[op]


class GpuBackend(Backend):
    """The CUDA and Triton kernels on one GPU. They leave faults in a flag on the device, so that no
    call waits."""

    # Given a device, it returns the ops whose kernels are wrong there, each with the reason.
    self_check: ClassVar[Callable[[torch.device], Mapping[str, str]] | None] = None

    def __init__(self, device: torch.device, module: ModuleType | None = None) -> None:
        """`module` replaces the installed CUDA kernels."""
        self.device, self._module = device, module
        self._flag: Tensor | None = None
        self._started = False
        self._start_lock = threading.Lock()
        self._checking_thread: int | None = None

    @cached_property
    def module(self) -> ModuleType:
        return self._module or importlib.import_module("daga_fast._cuda")

    @cached_property
    def missing(self) -> dict[str, str]:
        """The ops that cannot use their kernels here, each with the reason."""
        return self.find_missing()

    @property
    def flag(self) -> Tensor:
        """One int32: the code of a Fault, or 0."""
        if self._flag is None:
            self._flag = torch_private.untraced(
                lambda: torch.zeros(1, dtype=torch.int32).to(self.device)  # which waits for it
            )
        return self._flag

    def find_missing(self) -> dict[str, str]:
        cuda = (None if self._module else toolchain.cuda_problem()) or self._driver_problem()
        triton = toolchain.triton_problem() or toolchain.triton_start_problem(self.capability())
        return by_op(cuda=cuda, triton=triton)

    def _driver_problem(self) -> str | None:
        try:
            with self.selected():
                problem = self.module.driver_problem(self.device.index or 0)
        except ImportError as error:
            problem = str(error)
        if not problem:
            return None
        return (
            f"daga_fast's CUDA kernels cannot start ({problem}); update the NVIDIA driver, or "
            "reinstall with a CUDA toolkit that is no newer than it and that knows this GPU"
        )

    def start(self) -> None:
        """What the first use of the GPU needs: the flag, which no CUDA graph's memory pool may own,
        and the self-check. Other threads wait for it."""
        if self._started or threading.get_ident() == self._checking_thread:
            return
        if self.capturing():
            if self._flag is None:
                raise RuntimeError("call daga_fast's ops once before a CUDA graph captures them")
            return
        with self._start_lock:
            if not self._started:
                _ = self.flag, self.missing
                self.missing.update(torch_private.untraced(self._failed_ops))
                self._started = True

    def _failed_ops(self) -> Mapping[str, str]:
        if (check := type(self).self_check) is None:
            return {}
        self._checking_thread = threading.get_ident()
        try:
            return check(self.device)
        finally:
            self._checking_thread = None

    def choose[T](self, *, cpu: T, gpu: T) -> T:
        return gpu

    def describe(self, op: str) -> str:
        return describe(op, self.missing)

    def declines(self, op: str, dtype: torch.dtype) -> str | None:
        if dtype not in (torch.float32, torch.bfloat16, torch.float16):
            return f"the GPU kernels take float32, bfloat16 and float16, not {dtype}"
        self.start()
        return self.missing.get(op)

    def launch(self, kernel: str, /, **arguments: Argument) -> None:
        entry, threads = getattr(self.module, kernel), 0
        with self.selected():
            entry(self.device, threads, self.stream(), self.flag.data_ptr(), **arguments)

    def check_faults(self) -> None:
        if self._flag is None:
            return
        self.synchronize()
        if code := int(self._flag):
            self._flag.zero_()
            raise Fault(code).error()

    def native_bfloat16(self) -> bool:
        return self.capability() >= (8, 0)

    def capability(self) -> tuple[int, int]:
        return torch.cuda.get_device_capability(self.device)

    def selected(self) -> AbstractContextManager[object]:
        """Makes this the current GPU, which is the one that Triton launches on."""
        return torch.cuda.device(self.device)

    def stream(self) -> int:
        return torch.cuda.current_stream(self.device).cuda_stream

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.device)

    def capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()
