"""Which device to run on."""

import torch

from ..errors import InputError


def find_device(name: str | torch.device) -> torch.device:
    """Asking for a device that is absent is an error, never a silent change to the CPU."""
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"the device must be cpu, cuda or cuda:N, not {str(name)!r}")
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        cause = f"torch finds {count} GPUs" if torch.version.cuda else "this torch is a CPU build"
        raise InputError(f"the device {device} is not available: {cause}")
    return device
