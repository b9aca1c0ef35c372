"""The ops on the whole catalogue. A row is a user or a group, so there are two for each group."""

import math
from functools import partial

import pytest
import torch
from torch.nn import functional as F

from daga_fast import ops

from . import plain
from .device import DEVICE, ON_GPU
from .results import PRODUCTS
from .workloads import backward_of, contenders, shapes, variant

RIVAL_LOGITS = 1 << 29  # rivals take more than this in blocks of rows


def operands(shape):
    table = partial(shape.floats, scale=0.1, dtype=torch.float32)
    return (
        shape.floats(2 * shape.groups, shape.width),
        table(shape.items, shape.width),
        table(shape.items),
    )


def one_product(shape):
    """Its multiply-adds."""
    return 2 * shape.groups * shape.items * shape.width


def blocks(shape):
    rows = 2 * shape.groups
    step = min(rows, 1 << int(math.log2(RIVAL_LOGITS / shape.items)))
    return [slice(start, start + step) for start in range(0, rows, step)]


def repeated(run, times):
    def again():
        for _ in range(times):
            run()

    return again


def products(shape, x, weight):
    """Whole tiles of the products, as many as come closest to the work."""
    tiles = max(len(x) / 4096, 1) * max(shape.items / 32_768, 1)
    return repeated(plain.products(x, weight), round(tiles))


@contenders(PRODUCTS, "eager", "compiled", swept=["compiled, split"])
@shapes("groups", "width", "items")
def test_loss(race, shape, contender):
    x, weight, bias = operands(shape)
    # Half the rows are users with 52 items and half are groups with 3, as on Weeplaces.
    offsets = torch.tensor([0, *[52, 3] * shape.groups], device=DEVICE).cumsum(0)
    items = torch.randint(shape.items, (int(offsets[-1]),), device=DEVICE)
    if contender == "ours":
        run = backward_of(
            lambda *t: ops.catalog_cross_entropy(*t, items, offsets).sum(), x, weight, bias
        )
    elif contender == PRODUCTS:
        run = products(shape, x, weight)
    else:  # every block is the same work, so the first stands for all
        first = blocks(shape)[0]
        targets = plain.Targets(
            items, offsets, torch.arange(first.stop, device=DEVICE), shape.items
        )
        loss = plain.cross_entropy_split if "split" in contender else plain.cross_entropy
        leaves = x[first].detach().requires_grad_(), weight, bias
        run = repeated(
            backward_of(variant(contender, partial(loss, targets=targets)), *leaves),
            len(blocks(shape)),
        )
    shape.race(race, "`catalog_cross_entropy`", contender, run, 3 * one_product(shape))


@contenders(
    PRODUCTS, "linear_cross_entropy", *["Liger", "cut-cross-entropy"] * ON_GPU, swept=["compiled"]
)
@shapes()
def test_loss_with_one_target(race, shape, contender):
    x, weight, _ = operands(shape)
    labels = torch.randint(shape.items, (len(x),), device=DEVICE)

    def loss(x, weight):
        if contender == "ours":
            return ops.catalog_cross_entropy(x, weight, None, labels).mean()
        weight = weight.to(x.dtype)
        if contender == "Liger":
            from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

            return LigerFusedLinearCrossEntropyLoss()(weight, x, labels)
        if contender == "cut-cross-entropy":
            from cut_cross_entropy import linear_cross_entropy

            return linear_cross_entropy(x, weight, labels, filter_eps=None)
        if contender == "linear_cross_entropy":
            from torch.nn.functional import linear_cross_entropy

            return linear_cross_entropy(x, weight, labels)
        return F.cross_entropy(x @ weight.T, labels)

    if contender == "cut-cross-entropy" and shape.dtype == torch.float32:
        pytest.skip("it takes 16-bit input alone")
    run = (
        products(shape, x, weight)
        if contender == PRODUCTS
        else backward_of(variant(contender, loss), x, weight)
    )
    shape.race(race, "`catalog_cross_entropy`, one target", contender, run, 3 * one_product(shape))


@contenders(PRODUCTS, "eager", "compiled")
@shapes("groups", "width", "items")
def test_topk(race, shape, contender):
    x, weight, bias = (t.detach().to(shape.dtype) for t in operands(shape))
    best = variant(contender, lambda rows: F.linear(rows, weight, bias).topk(20))
    parts = [x[block] for block in blocks(shape)]
    if contender == "ours":
        run = partial(ops.catalog_topk, x, weight, bias, 20)
    elif contender == PRODUCTS:
        run = repeated(partial(torch.mm, parts[0], weight.T, out=parts[0] @ weight.T), len(parts))
    else:
        run = lambda: [best(part) for part in parts]  # noqa: E731
    shape.race(race, "`catalog_topk`", contender, run, one_product(shape))
