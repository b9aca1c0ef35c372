"""Each device's backend, and the slow path for calls that none covers."""

import warnings
from collections import Counter
from functools import partial

import torch

from . import gpu, toolchain
from .backend import Backend
from .cpu import CpuBackend
from .gpu import GpuBackend
from .torch_private import constant_while_tracing

BACKENDS: dict[torch.device, Backend] = {CpuBackend.device: CpuBackend()}

slow_calls: Counter[str] = Counter()  # by op


class SlowPathWarning(UserWarning):
    """A call ran on plain PyTorch because no fused kernel covers it. Its result is right."""


def backend_of(device: torch.device) -> Backend:
    """Tensors on the meta device take the shapes that the CPU would give them."""
    if (backend := BACKENDS.get(device)) is not None:
        return backend
    if device.type != "cuda":
        return BACKENDS[CpuBackend.device]
    if device.index is None:
        index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        return backend_of(torch.device("cuda", index))
    return BACKENDS.setdefault(device, GpuBackend(device))


@constant_while_tracing
def warn_slow(op: str, reason: str) -> bool:
    slow_calls[op] += 1
    warnings.warn(f"{op} runs on plain PyTorch: {reason}", SlowPathWarning, stacklevel=2)
    return True


@constant_while_tracing
def falls_back(op: str, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether no kernel covers the call, in which case this warns and says why."""
    if device not in BACKENDS and (kind := device.type) not in ("cpu", "cuda"):
        return kind != "meta" and warn_slow(op, f"there are no kernels for {kind} devices")
    reason = backend_of(device).declines(op, dtype)
    return reason is not None and warn_slow(op, reason)


@constant_while_tracing
def has_gpu_kernel(op: str, device: torch.device, dtype: torch.dtype) -> bool:
    """For a fusion that only a GPU has. Its absence is no slow path, so this does not warn."""
    backend = backend_of(device)
    return isinstance(backend, GpuBackend) and backend.declines(op, dtype) is None


def check_errors() -> None:
    """Waits for the GPUs in use, and raises ValueError if a kernel met a bad offset, id or score.

    On a CPU the call itself raises.
    """
    for backend in list(BACKENDS.values()):
        backend.check_faults()


def native_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 products are quicker than float32 ones on this device."""
    return device.type in ("cpu", "cuda") and backend_of(device).native_bfloat16()


def kernel_report() -> dict[str, dict[str, str]]:
    """The kernel that each op uses on each kind of device."""
    if torch.cuda.device_count():
        on_gpu = backend_of(torch.device("cuda")).describe
    else:
        missing = gpu.by_op(cuda=toolchain.cuda_problem(), triton=toolchain.triton_problem())
        on_gpu = partial(gpu.describe, missing=missing)
    on_cpu = BACKENDS[CpuBackend.device].describe
    return {op: {"cpu": on_cpu(op), "cuda": on_gpu(op)} for op in gpu.OP_LANGUAGES}
