"""CA-MCGRS on a million generated ratings, against the same model on nn.MultiheadAttention."""

from functools import cache

import numpy as np
import torch
from torch import nn

from daga_fast.data import DataOptions, Index, generate, load
from daga_fast.models import build
from daga_fast.models.phases import Descent, Job
from daga_fast.training.step import Step

from .device import DEVICE, ON_GPU
from .results import OURS
from .workloads import contenders

EAGER, COMPILED = "MultiheadAttention, eager", "MultiheadAttention, compiled"
FIELDS = {"precision": "float32", "headline": True, "memory": False}


@cache
def index():
    options = DataOptions(criteria=["food", "price", "noise"], contexts=["occasion"])
    return Index(load(generate.ratings(1_000_000, 20_000, 2000), options).up_to(0))


def setup(contender):
    model = build("ca-mcgrs-paper", index().data, {}).to(DEVICE)
    net = model.network
    if contender != OURS:
        del net.qkv, net.out
        net.attention = nn.MultiheadAttention(16, 4, batch_first=True, device=DEVICE)
        net.attend = lambda x: net.attention(x, x, x, need_weights=False)[0]
    if contender == COMPILED:
        net.compile()
    for phase in model.phases(Job(index(), judge=None)):
        if isinstance(phase, Descent):
            return model, phase
        phase.run()


@contenders(EAGER, COMPILED)
def test_step(race, contender):
    _, phase = setup(contender)
    step = Step(phase.loss, phase.optimizers(), static=ON_GPU)
    batch = phase.batches(np.random.default_rng(0))[0]
    shape = f"{len(batch):,} ratings"
    race("`ca-mcgrs-paper` training step", shape, contender, lambda: step(batch), **FIELDS)


@contenders(EAGER, COMPILED)
def test_top_k(race, contender):
    model, groups = setup(contender)[0].eval(), index().groups(np.arange(32))
    run = torch.no_grad()(
        lambda: model.scores(index(), groups).top(10, excluded=model.excluded(index(), groups))
    )
    race("`ca-mcgrs-paper` top 10", "32 groups, 2,000 items", contender, run, **FIELDS)
