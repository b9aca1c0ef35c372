"""What earlier processes found on this kind of GPU, kept in the user's cache folder.

The record only saves time. One that cannot be read, written or trusted is no record.
"""

import hashlib
import importlib.metadata
import json
import os
import platform
import tempfile
from contextlib import suppress
from pathlib import Path

import torch

from ... import __version__

# For each op that was checked, why it failed, or None if it passed.
Verdicts = dict[str, str | None]
_PACKAGE = Path(__file__).parents[2]


def setup(device: torch.device) -> dict[str, str]:
    """The versions and the device that a result holds for."""
    found = {
        "daga_fast": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "system": platform.platform(),
    }
    if device.type != "cuda":
        return found
    major, minor = torch.cuda.get_device_capability(device)
    found |= {
        "gpu": f"{torch.cuda.get_device_name(device)}, sm_{major}{minor}",
        "cuda": str(torch.version.cuda),
    }
    with suppress(importlib.metadata.PackageNotFoundError):
        found["triton"] = importlib.metadata.version("triton")
    with suppress(OSError):
        found["driver"] = Path("/proc/driver/nvidia/version").read_text().partition("\n")[0]
    return found


def path_for(device: torch.device) -> Path:
    """A rebuild of the kernels gives another path, even if the version stays."""
    import pooch

    key = hashlib.sha256(json.dumps(setup(device)).encode())
    for pattern in ("_cuda.*", "kernels/*.py", "ops/**/*.py"):
        for file in sorted(_PACKAGE.glob(pattern)):
            key.update(file.read_bytes())
    return Path(pooch.os_cache("daga_fast"), "checks", f"{key.hexdigest()[:32]}.json")


def read(path: Path) -> Verdicts:
    with suppress(OSError, ValueError):
        if path.stat().st_uid == os.getuid():  # in a shared folder, anyone could claim a pass
            verdicts = json.loads(path.read_text())
            if isinstance(verdicts, dict):
                return {op: why for op, why in verdicts.items() if isinstance(why, str | None)}
    return {}


def write(path: Path, verdicts: Verdicts) -> None:
    """In one step, as several processes may start together."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_text(json.dumps(verdicts, indent=2))
            draft.replace(path)
