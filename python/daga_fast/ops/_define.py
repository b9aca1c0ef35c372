"""Registration with torch.library, and the argument checks that the ops share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("daga_fast", "DEF")


def define(schema: str, run: Callable, outputs: Callable) -> Any:
    """Registers an op. `outputs` allocates what `run` returns, which is all that tracing needs."""
    name = _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, run, device)
    torch.library.register_fake(f"daga_fast::{name}", outputs, lib=_LIBRARY)
    return getattr(torch.ops.daga_fast, name).default


def differentiate(op: Any, backward: Callable, *, needs_output: bool = False) -> None:
    """Gives `op` a gradient through its first output.

    `backward(grad, inputs, outputs)` returns the gradients of the leading inputs. It sees the
    first output as None without `needs_output`, so callers may change that one in place.
    """

    def setup(ctx: Any, inputs: tuple, output: Any) -> None:
        first, *rest = output if isinstance(output, tuple) else (output,)
        values = (*inputs, first if needs_output else None, *rest)
        ctx.save_for_backward(*[v if isinstance(v, Tensor) else None for v in values])
        ctx.constants = [None if isinstance(v, Tensor) else v for v in values]
        ctx.inputs = len(inputs)
        ctx.mark_non_differentiable(*rest)
        ctx.set_materialize_grads(False)

    def run(ctx: Any, grad: Tensor | None, *_: Any) -> tuple:
        needs = ctx.needs_input_grad
        if grad is None:
            return (None,) * len(needs)
        if torch.is_grad_enabled():
            raise RuntimeError(f"{op.name()} has no second derivative; its reference has one")
        values = [
            c if t is None else t for t, c in zip(ctx.saved_tensors, ctx.constants, strict=True)
        ]
        grads = backward(grad, values[: ctx.inputs], values[ctx.inputs :])
        return tuple(grads[i] if need else None for i, need in enumerate(needs))

    torch.library.register_autograd(op, run, setup_context=setup, lib=_LIBRARY)


def autocast(x: Tensor) -> Tensor:
    """`x` in the dtype that autocast asks for, if it is on."""
    device = x.device.type
    if device != "meta" and x.dtype != torch.float64 and torch.is_autocast_enabled(device):
        return x.to(torch.get_autocast_dtype(device))
    return x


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
    for size, wanted in zip(sizes, shape, strict=False):
        if isinstance(wanted, str):  # only rows, groups and entries may be absent
            fits = fits and (size > 0 or wanted.startswith(("rows", "groups", "entries")))
        else:
            fits = fits and size == wanted
    if not fits:
        raise ValueError(f"{name} must be [{', '.join(map(str, shape))}], not {list(sizes)}")
    if tensor.device != like.device:
        raise ValueError(f"{name} is on {tensor.device}, the other arguments on {like.device}")
