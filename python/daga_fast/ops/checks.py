"""The checks on their arguments that the ops share."""

import torch
from torch import Tensor

MAX_ITEMS = 2**31 - 1
_MAY_BE_EMPTY = "rows", "groups", "groups + 1", "entries"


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


def check_count(what: str, count: int) -> None:
    """A size that torch.export has left free is checked when the kernel runs."""
    if isinstance(count, int) and count > MAX_ITEMS:
        raise ValueError(f"at most {MAX_ITEMS:,} {what} are supported, not {count:,}")


def _check_layout(name: str, tensor: Tensor, like: Tensor, shape: tuple[int | str, ...]) -> None:
    sizes = tensor.shape
    fits = len(sizes) == len(shape)
    for size, wanted in zip(sizes, shape, strict=False):
        if type(wanted) is str:
            fits = fits and (wanted in _MAY_BE_EMPTY or size > 0)
        else:
            fits = fits and size == wanted
    if not fits:
        raise ValueError(f"{name} must be [{', '.join(map(str, shape))}], not {list(sizes)}")
    if tensor is not like and tensor.device != like.device:
        raise ValueError(f"{name} is on {tensor.device}, the other arguments on {like.device}")
