"""Launches of the package's own kernels: CUDA's through the host build, Triton's interpreted."""

import functools
import sys
from types import ModuleType

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, create_function_from_signature

from .device import Launch, call_site
from .host_build import cuda_on_host
from .memory import MixedDevicesError, Place, footprint, inside, is_inside, place_of, tensors_in


class Address(int):
    """What `data_ptr` returns, so that a CUDA entry point knows whose memory it gets."""

    tensor: torch.Tensor


def _data_ptr(tensor):
    address = torch._C.TensorBase.data_ptr(tensor)
    if is_inside():
        return address
    address = Address(address)
    address.tensor = tensor
    return address


def _launch(device, kernel, run, operands, tensors):
    """`run(operands)` does the work, and returns how many kernels that took."""
    site = call_site()
    if any(place_of(tensor) is Place.HOST for tensor in tensors):
        raise MixedDevicesError(f"{kernel} is given host memory, at {site}")
    size = footprint(tensors)

    def logged(held):
        operands, _ = held
        for position in range(run(operands)):
            device.log(Launch(kernel, site, 0 if position else size))

    if device.capturing:
        device.capturing.record(logged, (operands, tensors))
    else:
        with inside():
            logged((operands, tensors))


def _cuda_module(device):
    """`daga_fast._cuda`. An entry point is a function that is given memory."""
    built, module = cuda_on_host(), ModuleType("daga_fast._cuda")

    def call(name, *args, **kwargs):
        function = getattr(built, name)
        addresses = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Address)]
        if not (tensors := [address.tensor for address in addresses] + tensors_in(args, kwargs)):
            return function(*args, **kwargs)

        def run(operands):
            before = built.launches()
            function(*operands[0], **operands[1])
            return built.launches() - before

        plain = tree_map_only(Address, int, (args, kwargs))
        plain = tree_map_only(torch.device, lambda _: torch.device("cpu"), plain)
        _launch(device, f"CUDA {name}", run, plain, tensors)
        return 0  # faults are left in the device's flag

    for name, member in vars(built).items():
        is_function = callable(member) and not isinstance(member, type)
        setattr(module, name, functools.partial(call, name) if is_function else member)
    return module


@functools.cache
def _binder(kernel):
    """Triton's own function from a launch's arguments to the specialisation that it compiles."""
    compiled = JITFunction(kernel.fn, **kernel.kwargs)
    backend = make_backend(GPUTarget("cuda", 90, 32))
    return create_function_from_signature(compiled.signature, compiled.params, backend)


def install(patch, device):
    def run_triton(kernel, *args, grid, warmup, original=InterpretedFunction.run, **kwargs):
        name = f"Triton {kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}"
        with inside():
            _, specialisation, options = _binder(kernel)(*args, **kwargs)
        device.load(name, repr((specialisation, options)))

        def run(operands):
            if device.runs_triton:
                original(kernel, *operands[0], grid=grid, warmup=False, **operands[1])
            return 1

        if not warmup:
            _launch(device, name, run, (args, kwargs), tensors_in(args, kwargs))

    patch.setattr(InterpretedFunction, "run", run_triton)
    patch.setattr(torch.Tensor, "data_ptr", _data_ptr)
    patch.setitem(sys.modules, "daga_fast._cuda", _cuda_module(device))
