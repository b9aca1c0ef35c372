"""The three phases of the DAGA paper's Algorithm 1."""

from functools import partial
from typing import NamedTuple

import torch

from ...optim import RowAdam, adam
from ..phases import Descent, Job
from .batches import Examples
from .initial import start_from_popularity
from .losses import Losses, SampledLosses
from .network import DAGA
from .sampling import sample_size


class Algorithm1(NamedTuple):
    pretraining: Descent
    finetuning: Descent
    primary: Descent


def _sample_size(network: DAGA) -> int:
    return sample_size(network.settings, len(network.history), network.history.is_cuda)


def optimizers(network: DAGA, epsilon: float = 1e-8) -> list[torch.optim.Optimizer]:
    rate = network.settings.learning_rate
    if not _sample_size(network):
        return [adam(network.parameters(), rate, epsilon)]
    tables = [network.history, *network.item_tables.parameters()]
    rest = [p for p in network.parameters() if all(p is not table for table in tables)]
    by_row = RowAdam(tables, rate, epsilon)
    return [adam(rest, rate, epsilon, by_row), by_row]


def algorithm_1(network: DAGA, job: Job) -> Algorithm1:
    s, device = network.settings, network.history.device
    examples = Examples(job.index, s, job.new_items_only)
    size = _sample_size(network)
    losses = SampledLosses(network, examples, size) if size else Losses(network, examples)
    static = device.type == "cuda"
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
