"""Registration with torch.library, through which compilers and dispatch modes see the ops."""

from collections.abc import Callable, Sequence
from typing import Any, get_type_hints

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("daga_fast", "DEF")
_SCHEMA_TYPES: dict[object, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    bool: "bool",
    int: "SymInt",
    float: "float",
    str: "str",
    torch.dtype: "ScalarType",
}


def arguments_of(inputs: type) -> list[str]:
    """A named tuple's fields as the arguments of a schema."""
    return [f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in get_type_hints(inputs).items()]


def constant_places(inputs: type) -> list[int]:
    """Of a named tuple's fields that are no tensors."""
    kinds = get_type_hints(inputs).values()
    return [i for i, kind in enumerate(kinds) if kind not in (Tensor, Tensor | None)]


def define(
    name: str,
    arguments: list[str],
    run: Callable[..., Sequence[Tensor]],
    allocate: Callable[..., Sequence[Tensor]],
    returns: int | None,
) -> Callable[..., Any]:
    """Registers an op that `returns` this many tensors, or with None a list of any length.
    `allocate` makes what `run` returns, without filling it."""

    def declared(function: Callable[..., Sequence[Tensor]]) -> Callable[..., Any]:
        def call(*values: Any) -> Any:
            found = function(*values)
            return list(found) if returns is None else found[0] if returns == 1 else tuple(found)

        return call

    result = "Tensor[]" if returns is None else f"({', '.join(['Tensor'] * returns)})"
    schema = f"{name}({', '.join(arguments)}) -> {result}"
    _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, declared(run), device)
    op = getattr(torch.ops.daga_fast, name).default
    torch.library.register_fake(op, declared(allocate), lib=_LIBRARY)
    torch.library.register_vmap(op, one_at_a_time(op), lib=_LIBRARY)
    return op


def differentiate(op: Any, save: Callable[..., None], backward: Callable[..., Any]) -> None:
    torch.library.register_autograd(op, backward, setup_context=save, lib=_LIBRARY)


def autograd_function(name: str, **methods: Callable[..., Any]) -> Any:
    static = {method: staticmethod(function) for method, function in methods.items()}
    return type(name, (torch.autograd.Function,), static)


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """A rule for vmap that calls `function` on each member of the batch."""

    def rule(info: Any, dims: Sequence[int | None], *values: Any) -> tuple[Any, Any]:
        if info.batch_size == 0:
            raise ValueError("vmap over daga_fast's ops needs a batch of at least one")
        pairs = list(zip(values, dims, strict=True))
        found = [
            function(*[value if dim is None else value.select(dim, i) for value, dim in pairs])
            for i in range(info.batch_size)
        ]
        if isinstance(found[0], Tensor):
            return torch.stack(found), 0
        sequence = type(found[0])
        stacked = sequence(torch.stack(outputs) for outputs in zip(*found, strict=True))
        return stacked, sequence(0 for _ in stacked)

    return rule


def as_tuple(output: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return (output,) if isinstance(output, Tensor) else output


def unshared(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Each dense, contiguous and with memory of its own, as a registered op's outputs must be."""
    found: list[Tensor] = []
    for t in map(Tensor.to_dense, tensors):
        shared = t.untyped_storage().nbytes() != t.nbytes or any(t is other for other in found)
        found.append(t.clone(memory_format=torch.contiguous_format) if shared else t.contiguous())
    return found
