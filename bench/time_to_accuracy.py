"""`daga` against plain PyTorch, each trained to the end: `python -m bench.time_to_accuracy`.

It rewrites the table of that name in docs/benchmarks.md. Only the steps are timed, so a rival
gets its indices for nothing. Before each phase it tries its forms of the loss for the quickest.
"""

import copy
import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from daga_fast.data import Index
from daga_fast.data.protocol import TEST, VALIDATION
from daga_fast.evaluation.ranking import HeldOut
from daga_fast.models import build
from daga_fast.models.daga.batches import Examples
from daga_fast.models.daga.losses import SampledLosses
from daga_fast.models.daga.sampling import usual_sample
from daga_fast.models.phases import Job
from daga_fast.training.step import Step

from . import machine, plain, plain_sampled
from .data import weeplaces
from .device import DEVICE
from .report import fill
from .tables import markdown, times

EXACT = [plain.cross_entropy, plain.cross_entropy_split]
# The preset's epochs of pre-training and primary training, and schedules that stop sooner.
SCHEDULES = [(20, 8), (16, 6), (12, 5)]


def seconds_of(run):
    started = time.perf_counter()
    float(run())  # which waits for a GPU
    return time.perf_counter() - started


def our_step(phase, network, losses):
    step = Step(phase.loss, phase.optimizers(), phase.static)
    return step, lambda batch: seconds_of(partial(step, batch))


def plain_step(forms, phase, network, losses):
    """With torch's fused Adam on whole tables, which here is quicker than its SparseAdam."""

    def rival_of(losses, batch, form):
        if phase.name == "pre-training":
            return plain.PlainPretraining(losses, batch, *form)
        return plain.PlainLoss(losses, batch, plain.attention_by_size, *form)

    def step_of(losses, form):
        rate = network.settings.learning_rate
        adam = torch.optim.Adam(losses.network.parameters(), rate, fused=True)
        step = Step(lambda rival: rival.rest(rival.bags()), [adam])

        def timed(batch):
            return seconds_of(partial(step, rival_of(losses, batch, form)))

        return step, timed

    def trial(form):
        spare = copy.copy(losses)
        spare.network = copy.deepcopy(network)
        batches = phase.batches(np.random.default_rng(0))[:8]
        return np.median(list(map(step_of(spare, form)[1], batches)))

    return step_of(losses, min(forms, key=trial))


def train(make_step, **changes):
    """The seconds in steps, and NDCG@20 on validation and on the test."""
    data, rng = weeplaces()[1], np.random.default_rng(0)
    index, sample = Index(data.known_before(VALIDATION)), usual_sample(len(data.items))
    torch.manual_seed(0)
    model = build("daga", data, {"sampled_items": sample, **changes}).to(DEVICE).train()
    losses, seconds = SampledLosses(model.network, Examples(index, model.settings), sample), 0
    for phase in model.phases(Job(index, None)):
        if not phase.epochs:
            continue
        phase.start()
        if make_step is not our_step and phase.name == "primary":
            batches = partial(losses.examples.batches, device=DEVICE, padded=False)
            phase = replace(phase, batches=batches)
        step, timed = make_step(phase, model.network, losses)
        for epoch in range(phase.epochs):
            step.scale_rates(1 - phase.anneal * epoch / phase.epochs)
            seconds += sum(map(timed, phase.batches(rng)))
    model.eval()
    return seconds, *(HeldOut(data, s, index).values(model).mean() for s in (VALIDATION, TEST))


def main():
    machine.keep_freed_memory()
    exact = [(form, plain.exact_targets) for form in EXACT]
    contenders = {
        "`daga`": our_step,
        "plain PyTorch, the same sampling": partial(plain_step, plain_sampled.FORMS),
        "plain PyTorch, exact softmax": partial(plain_step, exact),
    }
    rows = [["", "epochs", "steps, s", "against `daga`", "validation", "test"]]
    for first, last in SCHEDULES:
        took = []
        for name, make_step in contenders.items():
            seconds, *scores = train(make_step, pretrain_epochs=first, epochs=last)
            took.append(seconds)
            cells = f"{first} + {last}", f"{seconds:.1f}", times(seconds / took[0])
            rows.append([name, *cells, *(f"{score:.4f}" for score in scores)])
            print(*rows[-1], sep=" | ", flush=True)
    fill("benchmarks.md", "time to accuracy", markdown(rows))


if __name__ == "__main__":
    main()
