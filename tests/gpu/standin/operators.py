"""Watches torch's own operators: checks and passes on places, and finds waits and launches."""

import threading

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from .device import Launch, call_site
from .memory import (
    MixedDevicesError,
    Place,
    footprint,
    mark,
    place_of,
    requested_place,
    storages,
    tensors_in,
)

_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_WAITING = {"_coalesce", "_linalg_check_errors", "_to_sparse", "masked_scatter_backward"}
_ALLOCATING = ("empty", "new_empty")
_WITHOUT_KERNEL = (*_ALLOCATING, "_unsafe_view", "_local_scalar", "set_", "resize_", "_record")


class Operators(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self.device = device

    def follow_new_threads(self, patch):
        """A dispatch mode belongs to one thread."""

        def start(thread, original=threading.Thread.start):
            def run(work=thread.run):
                _push_mode(self)
                try:
                    work()
                finally:
                    _pop_mode()

            thread.run = run
            original(thread)

        patch.setattr(threading.Thread, "start", start)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name, inputs = op.overloadpacket.__name__, tensors_in(args, kwargs)
        place = self._place(name, args, inputs)
        if place is Place.DEVICE and _waits(op, name, args, kwargs):
            self.device.wait(name)

        graph = self.device.capturing if place is not Place.HOST else None
        written = _written(op, args, kwargs) if graph else []
        untouched = [(tensor, tensor.clone()) for tensor in written if not graph.owns(tensor)]
        result = op(*args, **kwargs)  # in a capture too, for the shapes
        for tensor, values in untouched:
            tensor.copy_(values)

        outputs = tensors_in(result)
        known = {id(storage) for tensor in inputs for storage in storages(tensor)}
        is_new = [id(storages(t)[0]) not in known or name == "lift_fresh" for t in outputs]
        for tensor, new in zip(outputs, is_new, strict=True):
            if new or place_of(tensor) is Place.UNDECIDED:
                mark(tensor, place)
            if new and graph:
                graph.adopt(tensor)
                if name.startswith(_ALLOCATING):  # no kernel will fill it, and it may be an index
                    tensor.zero_()
        if place is Place.HOST or op.is_view or name.startswith(_WITHOUT_KERNEL):
            return result
        if any(t.numel() for t in outputs or inputs) and (graph or self.device.is_logging):
            launch = Launch(f"torch {name}", call_site(), footprint(inputs + outputs))
            if graph:
                graph.record(self._replayer(op, launch, is_new), (args, kwargs, outputs))
            elif place is Place.DEVICE or any(t.dim() for t in outputs):
                self.device.log(launch)
        return result

    def _place(self, name, args, inputs):
        """Where the operator runs. A host tensor with no dimensions counts as a number."""
        if requested := requested_place.get():
            return requested
        places = {place_of(tensor) for tensor in inputs}
        hosts = [tensor for tensor in inputs if place_of(tensor) is Place.HOST]
        arrays = [tensor for tensor in hosts if tensor.dim()]
        if Place.DEVICE not in places:
            return Place.HOST if arrays or places == {Place.HOST} else Place.UNDECIDED
        writes_host = name.endswith("_") and place_of(inputs[0]) is Place.HOST
        if name == "copy_" and (arrays or writes_host):
            self.device.wait("a copy between host and device")
            return Place.HOST if writes_host else Place.DEVICE
        indices = {id(index) for index in args[1]} if name in _INDEXING else set()
        if arrays and indices.issuperset(map(id, arrays)) and not writes_host:
            self.device.wait("indexing by a host tensor")
            return Place.DEVICE
        if arrays or writes_host:
            raise MixedDevicesError(f"{name} mixes host and device tensors, at {call_site()}")
        return Place.DEVICE

    def _replayer(self, op, launch, is_new):
        def run(operands):
            args, kwargs, outputs = operands
            results = tensors_in(op(*args, **kwargs))
            for output, result, new in zip(outputs, results, is_new, strict=True):
                if new:
                    output.copy_(result)
            self.device.log(launch)

        return run


def _waits(op, name, args, kwargs):
    """Whether the host needs a value from the device, be it only to size the result."""
    if name in _INDEXING:
        masked = any(index is not None and index.dtype == torch.bool for index in args[1])
        return masked and (name == "index" or args[2].numel() > 1)
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in _WAITING or not _WAITING_TAGS.isdisjoint(op.tags)


def _written(op, args, kwargs):
    parameters = op._schema.arguments
    values = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    changed = [p.name for p in parameters if p.alias_info and p.alias_info.is_write]
    return tensors_in([values.get(name) for name in changed])
