"""One vector for each group from its members' (DAGA's Eq. 18-19, or their mean or maximum)."""

from typing import Any

import torch
from torch import Tensor

from ..runtime.backends import backend, falls_back
from ..runtime.buffers import empty
from ..runtime.registry import autocast, check_floats, check_offsets, define, dense, differentiable
from .ragged import group_sizes

MODES = ("attention", "mean", "max")  # in the order of PoolMode in csrc/shared/pool.h


def group_pool(
    x: Tensor,
    offsets: Tensor,
    query: Tensor | None = None,
    *,
    mode: str = "attention",
    return_weights: bool = False,
) -> Any:
    """Pools each factor of each group. An empty group gives zero.

    Args:
        x: [rows, factors, width].
        offsets: [groups + 1].
        query: [factors, width], for "attention" only: members are weighted by the softmax of
            their product with it.
        mode: "attention", "mean" or "max".
        return_weights: also return the attention weights, [rows, factors], with no gradient.

    Returns:
        [groups, factors, width].
    """
    check_floats("x", x, x, "rows", "factors", "width")
    check_offsets(offsets, x)
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    if (query is None) == (mode == "attention") or (return_weights and query is None):
        raise ValueError('mode "attention" needs a query; the others have no query or weights')
    if query is not None:
        check_floats("query", query, x, *x.shape[1:])
    x = autocast(x)
    if falls_back("group_pool", x.device, x.dtype):
        return reference(x, offsets, query, mode=mode, return_weights=return_weights)
    out, weights = _op(x, query, offsets, MODES.index(mode))
    return (out, weights) if return_weights else out


def reference(
    x: Tensor,
    offsets: Tensor,
    query: Tensor | None = None,
    *,
    mode: str = "attention",
    return_weights: bool = False,
) -> Any:
    """`group_pool` in plain PyTorch."""
    sizes = group_sizes(offsets, len(x))
    group = torch.repeat_interleave(sizes)
    members, out = x[: len(group)], x.new_zeros(len(sizes), *x.shape[1:])

    def largest(values: Tensor) -> Tensor:
        index = group.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
        lowest = values.new_full((len(sizes), *values.shape[1:]), -torch.inf)
        return lowest.scatter_reduce(0, index, values, "amax")

    if mode == "max":
        return torch.where(sizes[:, None, None] > 0, largest(members), out)
    if query is None:
        return out.index_add(0, group, members) / sizes.clamp(min=1)[:, None, None]
    scores = (members * query).sum(-1)
    exps = (scores - largest(scores.detach())[group]).exp()
    weights = exps / exps.new_zeros(out.shape[:2]).index_add(0, group, exps)[group]
    out = out.index_add(0, group, (members * weights[..., None]).to(x.dtype))
    if not return_weights:
        return out
    return out, torch.nn.functional.pad(weights.detach(), (0, 0, 0, len(x) - len(group)))


def _arguments(x: Tensor, query: Tensor | None, offsets: Tensor, mode: int) -> tuple:
    tensors = x.contiguous(), dense(query, torch.float32), dense(offsets, torch.int64)
    return *tensors, offsets.shape[0] - 1, *x.shape, mode


def _outputs(x: Tensor, query: Tensor | None, offsets: Tensor, mode: int) -> tuple[Tensor, Tensor]:
    weights = empty(x, (0,) if query is None else x.shape[:2], torch.float32)
    return empty(x, (offsets.shape[0] - 1, *x.shape[1:])), weights


def _forward(x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    out, weights = _outputs(x, *args)
    backend(x).launch("pool_forward", x, *_arguments(x, *args), weights, out)
    return out, weights


def _gradients(grad: Tensor, weights: Tensor, x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return empty(x, x.shape), x.new_empty(x.shape[1:], dtype=torch.float32)


def _backward(grad: Tensor, weights: Tensor, x: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    kernels, dx = backend(x), empty(x, x.shape)
    groups = grad.shape[0] + 1  # on a CPU, a share's rows stay in cache
    shares = min(groups, 4096 if kernels.gpu else max(4 * torch.get_num_threads(), groups // 64))
    dquery = empty(x, (shares, *x.shape[1:]), torch.float32)
    buffers = (
        weights.contiguous(),
        dense(grad, x.dtype),
        dx,
        empty(weights, weights.shape),
        dquery,
        shares,
    )
    kernels.launch("pool_backward", x, *_arguments(x, *args), *buffers)
    return dx, dquery.sum(0)


_ARGS = "Tensor x, Tensor? query, Tensor offsets, int mode"
_forward_op = define(f"group_pool({_ARGS}) -> (Tensor, Tensor)", _forward, _outputs)
_backward_op = define(
    f"group_pool_backward(Tensor grad, Tensor weights, {_ARGS}) -> (Tensor, Tensor)",
    _backward,
    _gradients,
)
_op = differentiable(
    _forward_op, lambda grad, inputs, outputs: _backward_op(grad, outputs[1], *inputs)
)
