"""Refuses training that cannot fit, before anything is allocated."""

import psutil
import torch

from ..errors import InputError


def check_memory(needed: int, device: torch.device, what: str) -> None:
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = psutil.virtual_memory().total
    if needed > memory:
        raise InputError(
            f"{what} needs {needed / 1e9:.0f} GB to train, and {device} has "
            f"{memory / 1e9:.0f} GB; lower width or set sampled_items"
        )
