"""Registration with torch.library, and the argument checks that the ops share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("daga_fast", "DEF")
ORDINARY = Tensor, torch.nn.Parameter  # the types that are no stand-in for a tensor


def define(schema: str, run: Callable, outputs: Callable) -> Callable:
    """Registers an op. `outputs` allocates what `run` returns, which is all that tracing needs."""
    name = _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, run, device)
    torch.library.register_fake(f"daga_fast::{name}", outputs, lib=_LIBRARY)
    registered = getattr(torch.ops.daga_fast, name).default

    def call(*args: Any) -> Any:
        return run(*args) if _unwatched(args) else registered(*args)

    call.__dict__.update(registered=registered, run=run)
    return call


def differentiable(op: Any, backward: Callable, *, needs_output: bool = False) -> Callable:
    """`op` with a gradient through its first output.

    `backward(grad, inputs, outputs)` returns the gradients of the leading inputs. It sees the
    first output as None without `needs_output`, so callers may change that one in place.
    """
    registered, run = op.registered, op.run

    def setup(ctx: Any, inputs: tuple, output: Any) -> None:
        first, *rest = output if isinstance(output, tuple) else (output,)
        values = (*inputs, first if needs_output else None, *rest)
        ctx.save_for_backward(*[v if isinstance(v, Tensor) else None for v in values])
        ctx.constants = {i: v for i, v in enumerate(inputs) if not isinstance(v, Tensor)}
        ctx.inputs = len(inputs)
        ctx.mark_non_differentiable(*rest)
        ctx.set_materialize_grads(False)

    def forward(ctx: Any, *inputs: Any) -> Any:
        setup(ctx, inputs, output := run(*inputs))
        return output

    def gradients(ctx: Any, grad: Tensor | None, *_: Any) -> tuple:
        needs = ctx.needs_input_grad
        if grad is None:
            return (None,) * len(needs)
        if torch.is_grad_enabled():
            raise RuntimeError(f"{registered.name()} has no second derivative; its reference has")
        values = list(ctx.saved_tensors)
        for i, constant in ctx.constants.items():
            values[i] = constant
        grads = backward(grad, values[: ctx.inputs], values[ctx.inputs :])
        return tuple([grads[i] if need else None for i, need in enumerate(needs)])

    torch.library.register_autograd(registered, gradients, setup_context=setup, lib=_LIBRARY)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
    function: Any = type(registered.name().partition("::")[2], (torch.autograd.Function,), methods)
    apply = super(torch.autograd.Function, function).apply  # past the checks for functorch

    def call(*args: Any) -> Any:
        if not _unwatched(args):
            return registered(*args)
        return apply(*args) if torch.is_grad_enabled() else run(*args)

    return call


def _unwatched(args: tuple) -> bool:
    """Whether this is an eager call on ordinary tensors. It can then skip torch's dispatcher,
    whose way into Python and back costs more than a small kernel."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ):
        return False
    for value in args:
        if type(value) in ORDINARY:
            if value.is_meta or not torch._C._has_storage(value):
                return False
        elif isinstance(value, Tensor):
            return False
    return True


def autocast_dtype(x: Tensor) -> torch.dtype:
    """The dtype that autocast asks for, if it is on."""
    device = "cpu" if x.is_cpu else x.device.type
    if device != "meta" and torch.is_autocast_enabled(device) and x.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return x.dtype


def autocast(x: Tensor) -> Tensor:
    dtype = autocast_dtype(x)
    return x if dtype == x.dtype else x.to(dtype)


def dense(tensor: Tensor | None, dtype: torch.dtype | None = None) -> Any:
    """Contiguous and of the dtype that a kernel reads."""
    if tensor is None:
        return None
    return (tensor if dtype is None or tensor.dtype == dtype else tensor.to(dtype)).contiguous()


def check_floats(name: str, tensor: Tensor, like: Tensor, *shape: int | str) -> None:
    """`shape` holds the required sizes, and names for those that are free."""
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must be floating point, not {tensor.dtype}")
    _check_layout(name, tensor, like, shape)


def check_ids(name: str, tensor: Tensor | None, like: Tensor, size: int | str) -> None:
    if tensor is None:
        return
    if tensor.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"{name} must be int64 or int32, not {tensor.dtype}")
    _check_layout(name, tensor, like, (size,))


def check_offsets(offsets: Tensor, like: Tensor) -> None:
    check_ids("offsets", offsets, like, "groups + 1")
    if offsets.shape[0] == 0:
        raise ValueError("offsets must hold at least the leading 0")


def check_rate(name: str, rate: float) -> None:
    if not 0 <= rate <= 1:
        raise ValueError(f"{name} must be between 0 and 1, not {rate}")


def _check_layout(name: str, tensor: Tensor, like: Tensor, shape: tuple[int | str, ...]) -> None:
    sizes = tensor.shape
    fits = len(sizes) == len(shape)
    for i, wanted in enumerate(shape if fits else ()):
        if isinstance(wanted, str):  # only rows, groups and entries may be absent
            fits = fits and (wanted.startswith(("rows", "groups", "entries")) or sizes[i] > 0)
        else:
            fits = fits and sizes[i] == wanted
    if not fits:
        raise ValueError(f"{name} must be [{', '.join(map(str, shape))}], not {list(sizes)}")
    if tensor.device != like.device:
        raise ValueError(f"{name} is on {tensor.device}, the other arguments on {like.device}")
