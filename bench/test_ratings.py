"""CA-MCGRS on a million generated ratings, against the same model on nn.MultiheadAttention."""

from functools import cache

import numpy as np
import torch
from torch import nn

from daga_fast.data import DataOptions, Index, generate, load
from daga_fast.models.base import Job
from daga_fast.models.ratings.paper import RatingModel, RatingSettings
from daga_fast.training.step import Step

from .conftest import DEVICE
from .test_group_ops import contenders

RIVALS = "MultiheadAttention, eager", "MultiheadAttention, compiled"


@cache
def index():
    options = DataOptions(criteria=["food", "price", "noise"], contexts=["occasion"])
    return Index(load(generate.ratings(1_000_000, 20_000, 2000), options).up_to(0))


def setup(contender):
    model = RatingModel(index().data, RatingSettings()).to(DEVICE)
    net = model.network
    if contender != "ours":
        del net.qkv, net.out
        net.attention = nn.MultiheadAttention(16, 4, batch_first=True, device=DEVICE)
        net.attend = lambda x: net.attention(x, x, x, need_weights=False)[0]
    if "compiled" in contender:
        net.compile()
    (phase,) = model.phases(Job(index(), lambda model: None))
    return model, phase


@contenders(*RIVALS)
def test_epoch(race, contender):
    _, phase = setup(contender)
    step = Step(phase.loss, phase.optimizers(), phase.static and contender == "ours")
    run = lambda: [step(batch) for batch in phase.batches(np.random.default_rng(0))]  # noqa: E731
    race("ca-mcgrs-paper epoch", "a million ratings", contender, run, memory=False)


@contenders(*RIVALS)
def test_top_k(race, contender):
    model, groups = setup(contender)[0].eval(), index().groups(np.arange(128))
    run = torch.no_grad()(
        lambda: model.scores(index(), groups).top(10, excluded=model.excluded(index(), groups))
    )
    race("ca-mcgrs-paper top-K", "128 groups x 2000 items", contender, run, memory=False)
