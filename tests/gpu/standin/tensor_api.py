"""The tensor methods and factories that name a device, or that read a tensor from the host."""

import functools

import torch
from torch import Tensor

from .device import call_site
from .memory import (
    CUDA,
    MixedDevicesError,
    Place,
    inside,
    is_inside,
    mark,
    on_device,
    place_of,
    requested_place,
)

_Plain = torch._C.TensorBase
_FACTORIES = ("arange", "empty_strided", "eye", "linspace", "randperm", "scalar_tensor")
_FACTORIES_WITH_LIKE = ("empty", "full", "ones", "rand", "randint", "randn", "zeros")
_NEW_METHODS = ("empty", "empty_strided", "full", "ones", "zeros")


def _place_named(device):
    if isinstance(device, int) or torch.device(device).type == "cuda":
        return Place.DEVICE
    return Place.HOST


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, place, dtype):
        ctx.back = tensor.device, tensor.dtype
        with inside():
            return mark(_Plain.to(tensor, dtype, copy=True), place)

    @staticmethod
    def backward(ctx, grad):
        return grad.to(*ctx.back), None, None


def install(patch, device):
    def factory(make, *, inherits=False, uploads=False):
        """`inherits`: the first argument gives the default device. `uploads`: from host data."""

        @functools.wraps(make)
        def made(*args, **kwargs):
            named = kwargs.pop("device", None)
            if is_inside() or (named is not None and str(named) == "meta"):
                return make(*args, **kwargs, device=named)
            if named is not None:
                place = _place_named(named)
            elif "out" in kwargs or inherits:
                place = place_of(kwargs.get("out", args[0]))
            else:
                place = Place.HOST
            if uploads and place is Place.DEVICE:
                device.wait("a tensor made of host data")
            token = requested_place.set(place)
            try:
                return mark(make(*args, **kwargs), place)
            finally:
                requested_place.reset(token)

        return made

    def to(tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = args[0].device, args[0].dtype
        target, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        if is_inside() or (target is not None and target.type == "meta"):
            return _Plain.to(tensor, *args, copy=copy, **kwargs)
        dtype = dtype or tensor.dtype
        if target is None or (target.type == "cuda") == on_device(tensor):
            layout = memory_format or torch.preserve_format
            return _Plain.to(tensor, dtype, copy=copy, memory_format=layout)
        device.wait("a copy between host and device")
        return _Move.apply(tensor, _place_named(target), dtype)

    def as_tensor(data, dtype=None, device=None, original=torch.as_tensor):
        if not isinstance(data, Tensor):
            with inside():
                data = original(data, dtype)
        return data.to(device=device, dtype=dtype)

    def numpy(tensor, *, force=False):
        if on_device(tensor) and not force:
            raise MixedDevicesError(f"NumPy cannot read a device tensor, at {call_site()}")
        tensor = tensor.detach().cpu() if force else tensor
        if tensor.requires_grad and torch.is_grad_enabled():
            raise RuntimeError("can't call numpy() on a tensor that requires grad")
        with inside():
            return _Plain.numpy(tensor)

    def tolist(tensor):
        if on_device(tensor):
            device.wait("tolist")
        with inside():
            return _Plain.tolist(tensor)

    def deepcopy(tensor, memo, original=Tensor.__deepcopy__):
        with inside():
            return mark(original(tensor, memo), place_of(tensor))

    replacements = {
        "device": property(lambda t: CUDA if on_device(t) else _Plain.device.__get__(t)),
        "is_cuda": property(on_device),
        "is_cpu": property(lambda t: _Plain.is_cpu.__get__(t) and not on_device(t)),
        "get_device": lambda tensor: 0 if on_device(tensor) else -1,
        "to": to,
        "cpu": lambda tensor: to(tensor, "cpu"),
        "cuda": lambda tensor: to(tensor, CUDA),
        "numpy": numpy,
        "tolist": tolist,
        "__deepcopy__": deepcopy,
        "new_tensor": factory(Tensor.new_tensor, inherits=True, uploads=True),
    }
    for name in _NEW_METHODS:
        replacements[f"new_{name}"] = factory(getattr(Tensor, f"new_{name}"), inherits=True)
    for name, replacement in replacements.items():
        patch.setattr(Tensor, name, replacement)
    for name in _FACTORIES + _FACTORIES_WITH_LIKE:
        patch.setattr(torch, name, factory(getattr(torch, name)))
    for name in _FACTORIES_WITH_LIKE:
        patch.setattr(torch, f"{name}_like", factory(getattr(torch, f"{name}_like"), inherits=True))
    patch.setattr(torch, "tensor", factory(torch.tensor, uploads=True))
    patch.setattr(torch, "as_tensor", as_tensor)
