"""`torch.cuda`, and the other parts of torch that behave differently on a GPU."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.nn import functional as F

from .graphs import Graph
from .memory import CUDA, on_device

NAME = "Stand-in GPU"
# The most shared memory that a block can ask for, in KiB, by compute capability.
SHARED_KIB = {(7, 5): 64, (8, 0): 163, (8, 6): 99, (8, 9): 99, (9, 0): 227, (12, 0): 99}


def install(patch, device):
    _install_cuda(patch, device)
    _install_autocast(patch)

    # The optimizers group tensors by device in C++, which sees the CPU.
    by_device = torch.optim.Optimizer._group_tensors_by_device_and_dtype

    def grouped(lists, with_indices=False):
        groups = by_device(lists, with_indices)
        if not on_device(lists[0][0]):
            return groups
        return {(CUDA, dtype): group for (_, dtype), group in groups.items()}

    patch.setattr(
        torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", staticmethod(grouped)
    )

    # One kernel on a GPU, and three on a CPU.
    def dropout(x, p=0.5, training=True, inplace=False, original=F.dropout):
        if on_device(x) and training and 0 < p < 1 and not inplace:
            return torch.native_dropout(x, p, train=True)[0]
        return original(x, p, training, inplace)

    patch.setattr(F, "dropout", dropout)


def _install_cuda(patch, device):
    def is_capturing():
        return device.capturing is not None

    # All work runs at once and in order, so one stream stands for all.
    stream = SimpleNamespace(
        cuda_stream=0,
        wait_stream=lambda other: None,
        is_capturing=is_capturing,
        synchronize=lambda: device.wait("synchronize"),
    )
    properties = SimpleNamespace(
        name=NAME,
        major=device.capability[0],
        minor=device.capability[1],
        total_memory=80 << 30,
        multi_processor_count=132,
        shared_memory_per_block_optin=SHARED_KIB[device.capability] << 10,
    )
    functions = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda which: None,
        "device": lambda which: nullcontext(),
        "get_device_name": lambda which=None: NAME,
        "get_device_capability": lambda which=None: device.capability,
        "get_device_properties": lambda which=None: properties,
        "synchronize": lambda which=None: stream.synchronize(),
        "Stream": lambda which=None: stream,
        "current_stream": lambda which=None: stream,
        "stream": lambda which: nullcontext(),
        "CUDAGraph": lambda: Graph(device),
        "graph": lambda graph, **options: graph.capture(),
        "is_current_stream_capturing": is_capturing,
        # The device draws from the host's generator, so one seed gives both the same numbers.
        "get_rng_state": lambda which=None: torch.get_rng_state(),
        "set_rng_state": lambda state, which=None: torch.set_rng_state(state),
        "manual_seed_all": lambda seed: None,
    }
    for name, function in functions.items():
        patch.setattr(torch.cuda, name, function)
    patch.setattr(torch.version, "cuda", "13.0")
    patch.setattr(torch.accelerator, "current_stream", lambda which=None: stream)
    patch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))


def _install_autocast(patch):
    """CUDA's autocast as the CPU's, with LayerNorm in float32 as CUDA has it."""

    class Autocast(torch.autocast):
        def __init__(self, device_type, *args, **kwargs):
            super().__init__("cpu", *args, **kwargs)

    def layer_norm(x, shape, weight=None, bias=None, eps=1e-5, original=F.layer_norm):
        if on_device(x) and torch.is_autocast_enabled("cuda"):
            x, weight, bias = (None if t is None else t.float() for t in (x, weight, bias))
        return original(x, shape, weight, bias, eps)

    is_enabled, dtype = torch.is_autocast_enabled, torch.get_autocast_dtype
    patch.setattr(torch, "autocast", Autocast)
    patch.setattr(torch, "is_autocast_enabled", lambda device_type="cuda": is_enabled("cpu"))
    patch.setattr(torch, "get_autocast_dtype", lambda device_type: dtype("cpu"))
    patch.setattr(F, "layer_norm", layer_norm)
