"""DAGA's primary step: forward, backward and Adam."""

import itertools
from functools import cache, partial

import numpy as np
import pytest
import torch

from daga_fast.data import Index
from daga_fast.models.daga.batches import Examples
from daga_fast.models.daga.losses import Losses, SampledLosses
from daga_fast.models.daga.network import DAGA
from daga_fast.models.daga.settings import DagaSettings
from daga_fast.models.daga.training import optimizers
from daga_fast.training.step import Step

from . import plain, plain_sampled
from .data import weeplaces
from .device import DEVICE, ON_GPU, graphed, name_of
from .results import OURS, PRODUCTS
from .workloads import contenders, shapes, variant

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
    net = DAGA(len(weeplaces()[1].items), DagaSettings(sampled_items=0, **settings)).to(DEVICE)
    batches = examples().batches(np.random.default_rng(0), DEVICE, padded=ON_GPU)
    typical = sorted(batches, key=lambda batch: int((batch >= 0).sum()))[len(batches) // 2]
    return net, Losses(net, examples()), batches, typical


@pytest.mark.parametrize("form", FORMS)
def test_the_plain_forms_are_the_same_model(form):
    net, losses, _, batch = setup(precision="float32", mi_weight=0.0)
    net.eval()
    rival = plain.PlainLoss(losses, batch, *FORMS[form])
    ours, theirs = losses.primary(batch), rival.rest(rival.bags())
    torch.testing.assert_close(ours, theirs)
    grads = [torch.autograd.grad(loss, net.history) for loss in (ours, theirs)]
    torch.testing.assert_close(*grads, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("form", range(len(plain_sampled.FORMS)))
def test_the_plain_sampled_forms_are_the_same_pretraining(form):
    net = setup(precision="float32")[0].eval()
    losses = SampledLosses(net, examples(), size=500)
    losses.draw = cache(losses.draw)
    users = examples().user_batches(np.random.default_rng(0), DEVICE)[0]
    rival = plain.PlainPretraining(losses, users, *plain_sampled.FORMS[form])
    ours, theirs = losses.pretraining(users), rival.rest(rival.bags())
    torch.testing.assert_close(ours, theirs)
    tables = net.history, net.item_tables[0].weight
    grads = [[g.to_dense() for g in torch.autograd.grad(loss, tables)] for loss in (ours, theirs)]
    torch.testing.assert_close(*grads, atol=1e-6, rtol=1e-3)


@contenders(
    PRODUCTS,
    "eager",
    "compiled",
    "compiled, SDPA",
    *["eager, graph", "compiled, graph"] * ON_GPU,
    swept=["compiled, split"],
)
@shapes()
def test_step(race, shape, contender):
    """Ours goes through an epoch's batches; a rival repeats a prebuilt one of median size."""
    precision = name_of(shape.dtype)
    net, losses, batches, typical = setup(precision=precision)
    rate, table = net.settings.learning_rate, net.item_tables[0].weight
    rows = 2 * net.settings.batch_size
    if contender == OURS:
        step, stream = Step(losses.primary, optimizers(net), ON_GPU), itertools.cycle(batches)
        run = lambda: step(next(stream))  # noqa: E731
    elif contender == PRODUCTS:
        run = plain.products(shape.floats(rows, shape.width), table)
    else:
        rival = plain.PlainLoss(losses, typical, *FORMS[contender.removesuffix(", graph")])
        rest = variant(contender, rival.rest)
        adam = torch.optim.Adam(net.parameters(), rate, fused=True, capturable=ON_GPU)
        run = partial(Step(lambda _: rest(rival.bags()), [adam]), None)
        run = graphed(run) if "graph" in contender else run
    race(
        "`daga` training step",
        f"{weeplaces()[0]}, exact softmax",
        contender,
        run,
        seconds=1,
        memory=False,
        multiply_adds=3 * rows * table.numel(),
        precision=precision,
        headline=True,
        **({"target": 3.0, "limit_ms": 0.45} if ON_GPU else {"target": 2.5}),
    )
