"""Refuses training that cannot fit, before anything is allocated."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from ..errors import InputError

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def check_memory(needed: int, device: torch.device, what: str) -> None:
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = min([psutil.virtual_memory().total, *_container_limits()])
    if needed > memory:
        raise InputError(
            f"{what} needs {needed / 1e9:,.1f} GB to train, and {device} has "
            f"{memory / 1e9:,.1f} GB; lower width or set sampled_items"
        )


def _container_limits() -> Iterator[int]:
    """The limits of this process's control group and of those above it, in version 1 or 2."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root = CGROUPS / "memory" if controllers else CGROUPS
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):  # a container sees its own group as the root
            with suppress(OSError, ValueError):  # no such level, or "max"
                yield int((root / level / file).read_text())
