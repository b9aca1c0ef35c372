"""The boundary to the compiled kernels: devices, faults and buffers."""

from .backends import (
    SlowPathWarning,
    check_errors,
    kernel_report,
    native_bfloat16,
    raise_nan_score,
    slow_calls,
    warn_slow,
)
from .buffers import empty
from .devices import find_device

__all__ = [
    "SlowPathWarning",
    "check_errors",
    "empty",
    "find_device",
    "kernel_report",
    "native_bfloat16",
    "raise_nan_score",
    "slow_calls",
    "warn_slow",
]
