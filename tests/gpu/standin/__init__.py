"""A strict stand-in for cuda:0, on a machine that has no GPU.

Its tensors are CPU tensors whose storage is marked as the device's. The CUDA kernels are built by
the host's compiler and Triton's are interpreted; the package's own GPU code runs unchanged.

It raises where a GPU would: on host and device tensors mixed, on a wait or a kernel load while a
graph is captured, and on the replay of a graph whose tensors were freed. It cannot see races,
streams, cuBLAS, NCCL or speed.
"""

import os
from contextlib import contextmanager

import torch

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it on import

from .device import CaptureError, Device, Launch
from .memory import CUDA, MixedDevicesError

__all__ = ["CUDA", "CaptureError", "Device", "Launch", "MixedDevicesError", "stand_in_gpu"]


@contextmanager
def stand_in_gpu(*, self_check=False, **properties):
    """Makes `cuda` usable inside the block. Takes the fields of `Device`, and yields it.

    `self_check` lets the first op check all kernels, as on a real GPU.
    """
    import pytest
    import torch._dynamo  # it lists torch's functions on import, so they must be the real ones

    from daga_fast import ops  # noqa: F401, as it sets the self-check
    from daga_fast.runtime import GpuBackend

    from ...backends import use_new_gpu
    from . import cuda_api, interpreter, kernels, shortcuts, tensor_api
    from .operators import Operators

    device = Device(**properties)
    with pytest.MonkeyPatch.context() as patch:
        interpreter.mend(patch)
        shortcuts.install(patch)
        kernels.install(patch, device)
        tensor_api.install(patch, device)
        cuda_api.install(patch, device)
        use_new_gpu(patch)
        if not self_check:
            patch.setattr(GpuBackend, "self_check", None)
        # The ops take another path when a dispatch mode watches them, and a GPU has no such mode.
        modes = torch._C._len_torch_dispatch_stack
        patch.setattr(torch._C, "_len_torch_dispatch_stack", lambda: max(modes() - 1, 0))
        with Operators(device) as operators:
            operators.follow_new_threads(patch)
            yield device
