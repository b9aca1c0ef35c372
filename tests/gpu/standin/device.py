"""The stand-in's state: what it has launched, loaded and waited for."""

import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import daga_fast

_PACKAGE = str(Path(daga_fast.__file__).parent) + "/"


class CaptureError(RuntimeError):
    """Something that a CUDA graph cannot hold."""


class Launch(NamedTuple):
    kernel: str  # as "CUDA attention", "Triton loss_kernel" or "torch addmm"
    site: str
    bytes: int


def call_site():
    """The innermost line of the package that led here, leaving out its launching machinery."""
    frame = sys._getframe()
    while frame := frame.f_back:
        path = frame.f_code.co_filename
        if path.startswith(_PACKAGE) and not path.startswith(_PACKAGE + "runtime/"):
            return f"{path.removeprefix(_PACKAGE)}:{frame.f_lineno}"
    return "outside daga_fast"


@dataclass
class Device:
    capability: tuple[int, int] = (9, 0)
    runs_triton: bool = True  # without, its kernels are counted and write nothing
    waits: Counter = field(default_factory=Counter)  # by call site
    loaded: set = field(default_factory=set)  # Triton specialisations
    captures: int = 0
    replays: int = 0
    capturing: Any = None  # the graph
    _logs: list = field(default_factory=list)

    def wait(self, cause):
        """The host waits for the device."""
        if self.capturing:
            raise CaptureError(f"{cause} waits for the device during capture, at {call_site()}")
        self.waits[call_site()] += 1

    def load(self, kernel, specialisation):
        if (kernel, specialisation) not in self.loaded and self.capturing:
            raise CaptureError(f"{kernel} is compiled and loaded during capture, at {call_site()}")
        self.loaded.add((kernel, specialisation))

    def log(self, launch):
        for launches in self._logs:
            launches.append(launch)

    @property
    def is_logging(self):
        return bool(self._logs)

    @contextmanager
    def logging(self):
        """Yields a list that gets each launch as it runs. A capture runs none, a replay all."""
        self._logs.append(launches := [])
        try:
            yield launches
        finally:
            self._logs.pop()
