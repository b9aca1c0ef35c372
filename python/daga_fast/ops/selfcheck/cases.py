"""The calls on which each op is checked. They draw from a generator of their own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .. import attention, catalog_loss, dense, discriminator, history, mlp, pool, topk
from ..mlp import residual
from ..mlp.signature import Weights

_FACTORS, _HEADS, ITEMS = 2, 2, 301
_GROUP_SIZES = [3, 0, 1, 2, 33, 5, 2, 9, 1, 14]
_LONG_GROUP = 300  # kernels may have a second schedule for such groups
_MANY_NEGATIVES = 500  # for each group; a GPU sorts so many draws, and searches fewer


@dataclass(frozen=True)
class Case:
    """One call, by the names of its arguments. The activations take the dtype that is checked, and
    the parameters stay float32, as they do in training."""

    op: Callable[..., Any]
    reference: Callable[..., Any]
    activations: dict[str, Tensor]
    parameters: dict[str, Tensor] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)


@dataclass
class Inputs:
    """Random arguments. The default sizes fill no tile evenly."""

    rows: int = 70
    width: int = 24
    hidden: int = 20
    generator: torch.Generator = field(default_factory=lambda: torch.Generator().manual_seed(0))

    def floats(self, *shape: int, scale: float = 1.0) -> Tensor:
        """Values that bfloat16 holds exactly, so that each dtype starts from the same."""
        values = torch.randn(shape, generator=self.generator, dtype=torch.float32) * scale
        return values.bfloat16().float()

    def matrix(self, *shape: int) -> Tensor:
        return self.floats(*shape, scale=shape[-2] ** -0.5)

    def ids(self, limit: int, count: int) -> Tensor:
        return torch.randint(limit, (count,), generator=self.generator)

    def distinct_ids(self, count: int) -> Tensor:
        return torch.randperm(ITEMS, generator=self.generator)[:count]

    def lists(self, *, distinct: bool = False) -> tuple[Tensor, Tensor]:
        """A list of items for each row, and their offsets."""
        sizes = [_GROUP_SIZES[(row + 2) % len(_GROUP_SIZES)] for row in range(self.rows)]
        if distinct:
            return torch.cat([self.distinct_ids(size) for size in sizes]), _offsets(sizes)
        return self.ids(ITEMS, sum(sizes)), _offsets(sizes)

    def seed(self) -> Tensor:
        return self.ids(1 << 62, 1)


def _offsets(sizes: list[int]) -> Tensor:
    return torch.tensor([0, *sizes]).cumsum(0)


def _attention(draw: Inputs) -> list[Case]:
    def case(sizes: list[int], **options: Any) -> Case:
        qkv = {name: draw.floats(sum(sizes), _FACTORS, _HEADS, draw.width) for name in "qkv"}
        fixed = {"offsets": _offsets(sizes), **options}
        return Case(attention.factor_attention, attention.reference, qkv, fixed=fixed)

    key_bias = draw.floats(sum(_GROUP_SIZES))
    key_bias[::5] = -torch.inf
    return [
        case(_GROUP_SIZES),
        case(_GROUP_SIZES, key_bias=key_bias, dropout=0.25, seed=draw.seed()),
        case([_LONG_GROUP, 2]),
        _masked_attention(draw),
    ]


def _masked_attention(draw: Inputs) -> Case:
    """As `FactorAttention` calls it, with a mask that trains and the weights returned."""

    def joined(function: Callable[..., Any]) -> Callable[..., Tensor]:
        return lambda **arguments: torch.cat([t.flatten() for t in function(**arguments)])

    lengths = {"q": 5, "k": 7, "v": 7}
    qkv = {name: draw.floats(2, n, _FACTORS, _HEADS, draw.width) for name, n in lengths.items()}
    return Case(
        joined(attention.batch_attention),
        joined(attention.batch_reference),
        {**qkv, "mask": draw.floats(1, 1, 5, 7)},
        fixed={"causal": True, "weight_heads": 1},
    )


def _pool(draw: Inputs) -> list[Case]:
    sizes = [*_GROUP_SIZES, _LONG_GROUP]
    x, query = draw.floats(sum(sizes), _FACTORS, draw.width), draw.floats(_FACTORS, draw.width)
    parameters = {"attention": {"query": query / 4}, "mean": {}, "max": {}}
    return [
        Case(
            pool.group_pool,
            pool.reference,
            {"x": x},
            parameters[mode],
            {"offsets": _offsets(sizes), "mode": mode},
        )
        for mode in parameters
    ]


def _discriminator(draw: Inputs) -> list[Case]:
    rows, drawn = sum(_GROUP_SIZES), {}

    def op(**arguments: Any) -> Tensor:
        loss, drawn["negatives"] = discriminator.discriminator_loss(
            **arguments, return_negatives=True
        )
        return loss

    def reference(users: Tensor, seed: Tensor, num_negatives: int, **arguments: Any) -> Tensor:
        """On the kernel's own draws, once they are known to be allowed."""
        negatives = drawn["negatives"].cpu()
        for members, rows in zip(users.split(_GROUP_SIZES), negatives, strict=True):
            if len(members) and ((rows < 0).any() or torch.isin(users[rows], members).any()):
                raise ValueError("a negative is missing, or is a member of its group")
        return discriminator.reference(**arguments, negatives=negatives)

    activations = {
        "members": draw.floats(rows, _FACTORS, draw.width),
        "groups": draw.floats(len(_GROUP_SIZES), _FACTORS, draw.width, scale=draw.width**-0.5),
    }
    parameters = {"weight": draw.matrix(_FACTORS, draw.width, draw.width)}
    fixed = {"offsets": _offsets(_GROUP_SIZES), "users": draw.ids(200, rows), "seed": draw.seed()}
    return [
        Case(op, reference, activations, parameters, {**fixed, "num_negatives": count})
        for count in (_MANY_NEGATIVES, 5)
    ]


def _history(draw: Inputs) -> list[Case]:
    items, offsets = draw.lists()
    table = {"table": draw.floats(ITEMS, draw.width)}
    fixed = {"items": items, "offsets": offsets, "rows": draw.ids(draw.rows + 1, draw.rows) - 1}
    hiding = {"sources": draw.ids(3, len(items)), "hidden": draw.ids(4, draw.rows) - 1}
    training = {**fixed, **hiding, "dropout": 0.25, "seed": draw.seed()}
    return [
        Case(history.history_bag, history.reference, activations=table, fixed=fixed),
        Case(history.history_bag, history.reference, {}, parameters=table, fixed=training),
    ]


def _mlp(draw: Inputs) -> list[Case]:
    """By itself, and with the residual sums that DAGA's layers put around it."""

    def parameters(mlps: int, hidden: int, out: int) -> dict[str, Tensor]:
        return {
            "w1": draw.matrix(mlps, draw.width, hidden),
            "b1": draw.floats(mlps, hidden),
            "w2": draw.matrix(mlps, hidden, out),
            "b2": draw.floats(mlps, out),
        }

    def both_sums(x: Tensor, change: Tensor, **weights: Tensor) -> Tensor:
        total, y = residual.sum_and_mlp(x, change, Weights(**weights), mlp.Unused())
        return residual.sum_plus_mlp(total, y, Weights(**weights))

    def plain_sums(x: Tensor, change: Tensor, **weights: Tensor) -> Tensor:
        total = x + change + mlp.reference(x + change, **weights)
        return total + mlp.reference(total, **weights)

    x, change = (draw.floats(draw.rows, _FACTORS, draw.width, scale=0.5) for _ in range(2))
    square = parameters(_FACTORS, draw.width, draw.width)
    wide = parameters(2 * _FACTORS, draw.hidden, 2 * draw.width)
    return [
        Case(both_sums, plain_sums, {"x": x, "change": change}, square),
        Case(mlp.factor_mlp, mlp.reference, {"x": x}, wide),
    ]


def _catalog_loss(draw: Inputs) -> list[Case]:
    targets, offsets = draw.lists()
    weight = draw.floats(ITEMS, draw.width, scale=draw.width**-0.5)
    return [
        Case(
            catalog_loss.catalog_cross_entropy,
            catalog_loss.reference,
            {"x": draw.floats(draw.rows, draw.width)},
            {"weight": weight, "bias": draw.floats(ITEMS)},
            {"targets": targets, "offsets": offsets, "rows": torch.arange(draw.rows).flip(0)},
        )
    ]


def _topk(draw: Inputs) -> list[Case]:
    """On small whole numbers, so that every dtype finds the same scores and the same ties."""
    exclude, offsets = draw.lists()
    x, weight = (draw.floats(count, draw.width).round() for count in (draw.rows, ITEMS))
    parameters = {"weight": weight, "bias": draw.floats(ITEMS).round()}
    fixed = {"k": 10, "exclude": exclude, "offsets": offsets}
    return [
        Case(topk.catalog_topk, topk.reference, {"x": x}, parameters, fixed | options)
        for options in ({}, {"boosts": draw.floats(len(exclude), scale=8).round()})
    ]


def _dense(draw: Inputs) -> list[Case]:
    """As the encoder and as a predictor."""

    def case(vectors: list[str], **options: Any) -> Case:
        parameters = {name: draw.floats(draw.width) for name in ("bias", *vectors)}
        parameters["weight"] = draw.matrix(draw.width, draw.width)
        fixed = {"residual": True, "dropout": 0.25, "seed": draw.seed(), **options}
        x = draw.floats(draw.rows, draw.width)
        return Case(dense.dense_block, dense.reference, {"x": x}, parameters, fixed)

    return [case(["shift"], drop_input=True), case(["norm_weight", "norm_bias"])]


CASES: dict[str, Callable[[Inputs], list[Case]]] = {
    "factor_attention": _attention,
    "group_pool": _pool,
    "discriminator_loss": _discriminator,
    "history_bag": _history,
    "factor_mlp": _mlp,
    "catalog_cross_entropy": _catalog_loss,
    "catalog_topk": _topk,
    "dense_block": _dense,
}
