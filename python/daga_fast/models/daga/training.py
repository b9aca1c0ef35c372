"""The three phases of the DAGA paper's Algorithm 1."""

from functools import partial
from typing import NamedTuple

import torch

from ...optim import RowRMSprop, adam
from ..phases import Descent, Job
from .batches import Examples
from .initial import start_from_popularity
from .losses import Losses, SampledLosses
from .network import DAGA


class Algorithm1(NamedTuple):
    pretraining: Descent
    finetuning: Descent
    primary: Descent


def optimizers(network: DAGA, epsilon: float = 1e-8) -> list[torch.optim.Optimizer]:
    rate = network.settings.learning_rate
    if not network.settings.sampled_items:
        return [adam(network.parameters(), rate, epsilon)]
    tables = [network.history, *network.item_tables.parameters()]
    rest = [p for p in network.parameters() if all(p is not table for table in tables)]
    return [adam(rest, rate, epsilon), RowRMSprop(tables, rate)]


def algorithm_1(network: DAGA, job: Job) -> Algorithm1:
    s, device = network.settings, network.history.device
    examples = Examples(job.index, s, job.new_items_only)
    losses = (SampledLosses if s.sampled_items else Losses)(network, examples)
    static = device.type == "cuda" and not s.sampled_items
    phase = partial(Descent, optimizers=partial(optimizers, network), static=static)
    users = partial(examples.user_batches, device=device)
    groups = partial(examples.batches, device=device, padded=static)
    has_users = bool(examples.user_batch)
    has_groups = has_users and bool(examples.group_batch)
    return Algorithm1(
        phase(
            "pre-training",
            s.pretrain_epochs * has_users,
            users,
            losses.pretraining,
            start=partial(start_from_popularity, network, examples.histories),
        ),
        phase("fine-tuning", s.finetune_epochs * has_groups, groups, losses.finetuning),
        phase(
            "primary",
            s.epochs * has_groups,
            groups,
            losses.primary,
            start=network.copy_user_predictor,
            anneal=s.anneal,
            optimizers=partial(optimizers, network, s.primary_epsilon),
        ),
    )
