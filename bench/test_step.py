"""DAGA's primary step: forward, backward and Adam."""

import itertools
from functools import cache

import numpy as np
import pytest
import torch

from daga_fast.data import Index
from daga_fast.models.daga.batches import Examples
from daga_fast.models.daga.losses import Losses
from daga_fast.models.daga.model import DagaModel
from daga_fast.models.daga.network import DagaSettings
from daga_fast.training.step import Step

from . import plain
from .conftest import DEVICE
from .test_group_ops import ON_GPU, contenders
from .workloads import graphed, shapes, weeplaces

FORMS = {
    "eager": (plain.attention_by_size, plain.cross_entropy),
    "compiled": (plain.attention_by_pairs, plain.cross_entropy),
    "compiled, split": (plain.attention_by_pairs, plain.cross_entropy_split),
    "compiled, SDPA": (plain.attention_by_size, plain.cross_entropy),
}


@cache
def examples():
    return Examples(Index(weeplaces()[1].up_to(0)), DagaSettings())


def setup(**settings):
    model = DagaModel(weeplaces()[1], DagaSettings(**settings)).to(DEVICE)
    batches = examples().batches(np.random.default_rng(0), DEVICE, padded=ON_GPU)
    typical = sorted(batches, key=lambda batch: int((batch >= 0).sum()))[len(batches) // 2]
    return model, Losses(model.network, examples()), batches, typical


@pytest.mark.parametrize("form", FORMS)
def test_the_plain_forms_are_the_same_model(form):
    model, losses, _, batch = setup(precision="float32", mi_weight=0.0)
    model.eval()
    rival = plain.PlainLoss(losses, batch, *FORMS[form])
    ours, theirs = losses.primary(batch), rival.rest(rival.bags())
    torch.testing.assert_close(ours, theirs)
    grads = [torch.autograd.grad(loss, model.network.history) for loss in (ours, theirs)]
    torch.testing.assert_close(*grads, atol=1e-6, rtol=1e-3)


@contenders("floor", *FORMS, *["eager, graph", "compiled, graph"] * ON_GPU)
@shapes()
def test_step(race, shape, contender):
    """Ours goes through an epoch's batches; a rival repeats a prebuilt one of median size."""
    model, losses, batches, typical = setup(precision=str(shape.dtype).removeprefix("torch."))
    net = model.network
    adam = torch.optim.Adam(
        net.parameters(), net.settings.learning_rate, fused=True, capturable=ON_GPU
    )
    if contender == "ours":
        step, stream = (
            Step(losses.primary, model.optimizers(), static=ON_GPU),
            itertools.cycle(batches),
        )
        run = lambda: step(next(stream))  # noqa: E731
    elif contender == "floor":
        products = plain.products(shape.floats(512, shape.width), net.item_tables[0].weight)
        losses.primary(typical).backward()
        run = lambda: (products(), adam.step())  # noqa: E731
    else:
        rival = plain.PlainLoss(losses, typical, *FORMS[contender.removesuffix(", graph")])
        rest = torch.compile(rival.rest, dynamic=False) if "compiled" in contender else rival.rest
        step = Step(lambda _: rest(rival.bags()), [adam])
        run = graphed(lambda: step(None)) if "graph" in contender else lambda: step(None)
    goals = {"target": 3.0, "limit_ms": 0.45} if ON_GPU else {"target": 2.5}
    precision = str(shape).split(", ")[-1]
    race(
        "daga step",
        f"{weeplaces()[0]}, {precision}",
        contender,
        run,
        seconds=3,
        memory=False,
        **goals,
    )
