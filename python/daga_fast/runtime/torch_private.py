"""Every use of a private torch API, so that a new torch release has one file to break."""

import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

ORDINARY = Tensor, torch.nn.Parameter  # the types that are no stand-in for a tensor


def forward_mode() -> bool:
    """Whether forward-mode differentiation is on."""
    return forward_ad._current_level >= 0


def transformed() -> bool:
    """Whether a transform of torch.func, or forward-mode differentiation, is on."""
    return torch._C._are_functorch_transforms_active() or forward_mode()


def watched(values: Iterable[Any]) -> bool:
    """Whether anything traces or intercepts a call on these values. If not, the call can skip
    torch's dispatcher, whose way into Python and back costs more than a small kernel."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    ):
        return True
    for value in values:
        if type(value) in ORDINARY:
            if value.is_meta or not torch._C._has_storage(value):
                return True
        elif value is not None and isinstance(value, Tensor):
            return True
    return False


def direct_apply(function: Any) -> Callable[..., tuple[Tensor, ...]]:
    """An autograd function's `apply`, past its checks for torch.func."""
    return super(torch.autograd.Function, function).apply


def constant_while_tracing[F: Callable[..., object]](function: F) -> F:
    """`torch.compiler.assume_constant_result`, whose import would add a second to ours.
    torch.compile runs such a function while it traces, so that compiled code warns too."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_while_tracing
def exporting_to_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def untraced[T](function: Callable[[], T]) -> T:
    """Runs `function` on real tensors, whatever its caller is under. Tracing, fake tensors,
    torch.func, autocast and grad mode are all state of a thread, so a new thread has none."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def node_class(function: Any) -> Any:
    """The class of an autograd function's nodes, which are also its `ctx`."""
    return function._backward_cls
