"""The boundary to the compiled kernels: a backend for each device, faults and buffers."""

from . import fork
from .backends import (
    SlowPathWarning,
    backend_of,
    check_errors,
    kernel_report,
    native_bfloat16,
    slow_calls,
    warn_slow,
)
from .buffers import empty
from .cpu import CpuBackend
from .devices import find_device
from .faults import Fault, raise_nan_score
from .gpu import GpuBackend

__all__ = [
    "CpuBackend",
    "Fault",
    "GpuBackend",
    "SlowPathWarning",
    "backend_of",
    "check_errors",
    "empty",
    "find_device",
    "kernel_report",
    "native_bfloat16",
    "raise_nan_score",
    "slow_calls",
    "warn_slow",
]

fork.watch()
