"""Finds each device's compiled kernels, launches them and raises the faults they report."""

import importlib
import importlib.util
import os
import warnings
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..errors import InputError

# Both follow the enumerations in csrc/shared/call.h.
DTYPES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}
FAULTS = {
    1: "offsets must start at 0, never decrease and stay within the rows",
    2: "a row selects a list that does not exist",
    3: "an item id is outside the catalogue",
    4: "a score is NaN",
}
CUDA_OPS = ("factor_attention", "group_pool", "discriminator_loss", "history_bag")
TRITON_OPS = ("factor_mlp", "catalog_cross_entropy", "catalog_topk")
TORCH_OPS = ("dense_block",)  # on a GPU


class SlowPathWarning(UserWarning):
    """A call ran on plain PyTorch because no fused kernel covers it. Its result is right."""


def raise_fault(code: int) -> NoReturn:
    raise InputError(FAULTS[code])


def raise_nan_score() -> NoReturn:
    raise_fault(4)


def _passed(values: tuple) -> list:
    """Tensors as their addresses and None as null, also in nested tuples."""
    passed = list(values)
    for i, value in enumerate(values):
        if value is None:
            passed[i] = 0
        elif type(value) not in (int, float, bool):
            passed[i] = _passed(value) if isinstance(value, tuple) else value.data_ptr()
    return passed


class Cpu:
    """The C++ kernels of one instruction set: by default the best that this CPU runs."""

    gpu = False

    def __init__(self, isa: str | None = None) -> None:
        available = self.instruction_sets()
        self.isa = isa or os.environ.get("DAGA_FAST_ISA") or available[-1]
        if self.isa not in available:
            raise ValueError(f"DAGA_FAST_ISA is {self.isa!r}; this CPU runs {', '.join(available)}")
        self.module = importlib.import_module(f"daga_fast._cpu_{self.isa}")

    @staticmethod
    def instruction_sets() -> list[str]:
        return importlib.import_module("daga_fast._cpu_baseline").instruction_sets()

    def describe(self, op: str) -> str:
        return f"C++ ({self.isa})"

    def declines(self, op: str, device: torch.device, dtype: torch.dtype) -> str | None:
        if dtype not in (torch.float32, torch.bfloat16):
            return f"the CPU kernels take float32 and bfloat16, not {dtype}"
        return None

    def launch(self, kernel: str, like: Tensor, *args: Any) -> None:
        run = getattr(self.module, kernel)
        if code := run(DTYPES[like.dtype], torch.get_num_threads(), 0, 0, 0, *_passed(args)):
            raise_fault(code)


class Gpu:
    """The CUDA and Triton kernels. They leave faults in a flag on the device."""

    gpu = True

    def __init__(self) -> None:
        self.flags: dict[torch.device, Tensor] = {}

    @cached_property
    def module(self) -> ModuleType:
        return importlib.import_module("daga_fast._cuda")

    @cached_property
    def missing(self) -> dict[str, str]:
        """What each op lacks, and how to get it."""
        lacks: dict[str, str] = {}
        if torch.version.hip or importlib.util.find_spec("daga_fast._cuda") is None:
            lacks |= dict.fromkeys(
                CUDA_OPS,
                "daga_fast was built without its CUDA kernels; install the CUDA toolkit "
                "(https://developer.nvidia.com/cuda-downloads), put nvcc on PATH and reinstall",
            )
        elif torch.cuda.is_available() and (problem := self.module.driver_problem()):
            lacks |= dict.fromkeys(
                CUDA_OPS,
                f"daga_fast's CUDA kernels cannot start ({problem}); update the NVIDIA driver, or "
                "reinstall with a CUDA toolkit that is no newer than it",
            )
        if importlib.util.find_spec("triton") is None:
            lacks |= dict.fromkeys(TRITON_OPS, "Triton is not installed; run `pip install triton`")
        return lacks

    def describe(self, op: str) -> str:
        if op in self.missing:
            return f"plain PyTorch: {self.missing[op]}"
        return "CUDA" if op in CUDA_OPS else "Triton" if op in TRITON_OPS else "PyTorch"

    def declines(self, op: str, device: torch.device, dtype: torch.dtype) -> str | None:
        self.flag(device)  # made now, because a CUDA graph's memory pool must not own it
        if dtype not in DTYPES:
            return f"the GPU kernels take float32, bfloat16 and float16, not {dtype}"
        return self.missing.get(op)

    def flag(self, device: torch.device) -> Tensor:
        if device not in self.flags:
            with torch.inference_mode(False):
                self.flags[device] = torch.zeros(1, dtype=torch.int32, device=device)
        return self.flags[device]

    def stream(self, device: torch.device) -> int:
        return torch.cuda.current_stream(device).cuda_stream

    def launch(self, kernel: str, like: Tensor, *args: Any) -> None:
        device = like.device
        place = device.index or 0, self.stream(device), self.flag(device).data_ptr()
        with on_device(like):
            getattr(self.module, kernel)(DTYPES[like.dtype], 0, *place, *_passed(args))


BACKENDS: dict[str, Any] = {"cpu": Cpu(), "cuda": Gpu()}


def backend(tensor: Tensor) -> Any:
    return BACKENDS["cpu" if tensor.is_cpu else "cuda"]


def cpu_shares(rows: int, tasks: int = 1) -> int:
    """Row ranges for a kernel that has `tasks` in each: enough to go round the threads, and few,
    as each range has its own sums."""
    threads = torch.get_num_threads()
    wanted = threads * min(rows // 4096 + 1, 4) if tasks == 1 else -(-4 * threads // tasks)
    return max(1, min(rows // 48, wanted))


def on_device(tensor: Tensor) -> AbstractContextManager:
    return torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext()


slow_calls: Counter[str] = Counter()  # by op


def warn_slow(op: str, reason: str) -> bool:
    slow_calls[op] += 1
    warnings.warn(f"{op} runs on plain PyTorch: {reason}", SlowPathWarning, stacklevel=2)
    return True


def falls_back(op: str, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether no kernel covers the call, in which case this warns and says why."""
    if (kind := device.type) not in BACKENDS:
        return kind != "meta" and warn_slow(op, f"there are no kernels for {kind} devices")
    reason = BACKENDS[kind].declines(op, device, dtype)
    return reason is not None and warn_slow(op, reason)


# What torch.compiler.assume_constant_result sets; calling it would add a second to every import.
# torch.compile then runs these while tracing, so that compiled code warns too.
for _function in (warn_slow, falls_back):
    _function._dynamo_marked_constant = True  # type: ignore[union-attr]


def check_errors() -> None:
    """Waits for the GPUs in use, and raises ValueError if a kernel met a bad offset, id or score.

    On a CPU the call itself raises.
    """
    for gpu in BACKENDS.values():
        for flag in gpu.flags.values() if gpu.gpu else ():
            if flag.is_cuda:
                torch.cuda.synchronize(flag.device)
            if code := int(flag):
                flag.zero_()
                raise_fault(code)


def native_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 products are quicker than float32 ones on this device."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and getattr(BACKENDS["cpu"], "isa", "") == "avx512_bf16"


def kernel_report() -> dict[str, dict[str, str]]:
    """The kernel that each op uses on each kind of device."""
    return {
        op: {device: kernels.describe(op) for device, kernels in BACKENDS.items()}
        for op in CUDA_OPS + TRITON_OPS + TORCH_OPS
    }
