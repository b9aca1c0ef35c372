"""Where a tensor's memory is. The mark is on the storage, so views share it."""

import enum
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
_inside = ContextVar("inside", default=False)
requested_place = ContextVar("requested_place", default=None)  # by the running factory
_autocast = torch.autocast


class MixedDevicesError(RuntimeError):
    """Host memory was used as the device's, or the other way round."""


class Place(enum.Enum):
    HOST = enum.auto()
    DEVICE = enum.auto()
    # Made by torch's C++ "on the device of" another tensor, which the stand-in cannot see. The
    # first operator that uses it decides.
    UNDECIDED = enum.auto()


def storages(tensor):
    if not tensor.is_sparse:
        return [tensor.untyped_storage()]
    with _disable_current_modes():
        return [tensor._values().untyped_storage(), tensor._indices().untyped_storage()]


def place_of(tensor):
    return getattr(storages(tensor)[0], "place", Place.HOST)


def mark(tensor, place):
    for storage in storages(tensor):
        storage.place = place
    return tensor


def on_device(tensor):
    return not _inside.get() and place_of(tensor) is Place.DEVICE


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


def footprint(tensors):
    """The bytes that the tensors cover, each view counted once."""
    views = {}
    for tensor in tensors:
        storage = storages(tensor)[0]
        start = 0 if tensor.is_sparse else tensor.storage_offset()
        views[id(storage), start] = min(tensor.numel() * tensor.itemsize, storage.nbytes())
    return sum(views.values())


def is_inside():
    return _inside.get()


@contextmanager
def inside():
    """For the work of the device itself, to which every tensor is a plain CPU tensor."""
    token = _inside.set(True)
    try:
        with _disable_current_modes(), torch.no_grad(), _autocast("cpu", enabled=False):
            yield
    finally:
        _inside.reset(token)
