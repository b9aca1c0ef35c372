"""CUDA graphs: a capture runs nothing, and a replay runs the same work on the same memory."""

import weakref
from contextlib import contextmanager

import torch
from torch.utils._pytree import tree_map_only

from .device import CaptureError, call_site
from .memory import Place, inside, place_of, storages


class Pointer:
    """A tensor as a graph holds it, which does not keep its memory alive."""

    def __init__(self, tensor):
        self.storage = weakref.ref(tensor.untyped_storage())
        self.dtype = tensor.dtype
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        self.site = call_site()

    def tensor(self):
        if (storage := self.storage()) is None:
            raise CaptureError(f"the graph uses a tensor that has been freed, from {self.site}")
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.layout)


class Graph:
    def __init__(self, device):
        self.device = device
        self._work = []
        self._pool = {}  # the storages made during the capture, which are the graph's own

    def adopt(self, tensor):
        self._pool.update({id(storage): storage for storage in storages(tensor)})

    def owns(self, tensor):
        return id(storages(tensor)[0]) in self._pool

    def record(self, run, operands):
        """Each replay will call `run(operands)`."""

        def held(tensor):
            if place_of(tensor) is Place.HOST:  # a scalar, which is passed by value
                return tensor.clone()
            if place_of(tensor) is Place.UNDECIDED:
                self.adopt(tensor)
            return Pointer(tensor)

        with inside():
            self._work.append((run, tree_map_only(torch.Tensor, held, operands)))

    def replay(self):
        self.device.replays += 1
        with inside():
            for run, operands in self._work:
                run(tree_map_only(Pointer, Pointer.tensor, operands))

    @contextmanager
    def capture(self):
        self.device.wait("a capture")
        self.device.capturing, random_state = self, torch.get_rng_state()
        self.device.captures += 1
        try:
            yield
        finally:
            self.device.capturing = None
            with inside():
                torch.set_rng_state(random_state)
                for storage in self._pool.values():  # NaN, or -1, until the first replay
                    storage.fill_(255)
