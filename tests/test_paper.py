"""`daga-paper` against a twin in plain PyTorch, and the choices that the paper leaves open."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from daga_fast import DAGA, Recommender, ops
from daga_fast.data import Index, load
from daga_fast.models import build
from daga_fast.models.daga.batches import Examples
from daga_fast.models.daga.initial import start_from_popularity
from daga_fast.models.daga.settings import PAPER
from daga_fast.models.phases import Job
from daga_fast.ops import random
from daga_fast.training.step import Step

from .support import town

SMALL = {"width": 24, "factors": 3, "heads": 2, "batch_size": 8, "precision": "float32"}
PLAIN = {
    "initial_layers": "glorot",
    "initial_tables": "glorot",
    "initial_bias": "zero",
    "primary_epsilon": 1e-8,
}


@pytest.fixture(scope="module")
def data():
    return load(town(users=60, items=80, groups=120))


class Twin:
    """The paper's equations, one group at a time and in float64. It shares no op with the model:
    only the batches, and the random numbers in `drawn`."""

    def __init__(self, network, examples, drawn):
        self.settings, self.examples, self.drawn = network.settings, examples, drawn
        self.weights = {
            name: p.detach().double().requires_grad_() for name, p in network.named_parameters()
        }

    def linear(self, name, x):
        return F.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def mlp(self, name, x, mlps=slice(None)):
        for layer in "12":
            weight, bias = (self.weights[f"{name}.{kind}{layer}"][mlps] for kind in "wb")
            x = (torch.einsum("ufi,fio->ufo", x, weight) + bias).tanh()
        return x

    def encoder1(self, people, hidden):
        """Eq. 12"""
        histories, rows = self.examples.histories, []
        for row, (user, example) in enumerate(zip(people.tolist(), hidden.tolist(), strict=True)):
            entries = np.arange(histories.offsets[user], histories.offsets[user + 1])
            entries = entries[(example < 0) | (self.examples.sources[entries] != example)]
            ones = torch.ones(len(entries), dtype=torch.float64)
            place = torch.tensor(row), torch.from_numpy(entries)
            kept = random.dropout(F.normalize(ones, dim=0), 0.4, self.drawn["seed"], *place)
            rows.append(kept @ self.weights["history"][histories.items[entries]])
        x = (torch.stack(rows) + self.weights["history_bias"]).tanh()
        return self.linear("encoder1", x).tanh().unflatten(1, (self.settings.factors, -1))

    def attend(self, z):
        """Eq. 13-16, for the members of one group."""
        factors, width = z.shape[1:]
        for layer in range(self.settings.layers):
            q, k, v = (
                self.mlp(f"attention.{layer}.qkv", z, slice(first, first + factors)).unflatten(
                    2, (-1, width)
                )
                for first in range(0, 3 * factors, factors)
            )
            weights = (torch.einsum("ufhi,vfhi->fhuv", q, k) / width**0.5).softmax(-1)
            z = torch.einsum("fhuv,vfhi->ufhi", weights, v).mean(2)
        return z

    def cross_entropy(self, predictor, table, vectors, lists):
        """Eq. 1, 8 and 9"""
        hidden = self.linear(f"{predictor}.layer", torch.cat(vectors).flatten(1)).tanh()
        rows = self.linear(f"item_tables.{table}", hidden).log_softmax(1)
        targets = (self.examples.targets[i] for i in lists.tolist())
        return -sum(row[items].mean() for row, items in zip(rows, targets, strict=True)) / len(rows)

    def mutual_information(self, members, groups):
        """Eq. 10 and 20"""
        rows, losses = torch.cat(members), []
        for own, group, negatives in zip(members, groups, self.drawn["negatives"], strict=True):
            inside, outside = (
                torch.einsum("ufi,fij,fj->uf", z, self.weights["discriminator"], group[0])
                .sigmoid()
                .mean(1)
                for z in (own, rows[negatives[negatives >= 0]])
            )
            losses.append(-torch.cat([inside, 1 - outside]).log().mean())
        return sum(losses) / len(losses)

    def loss(self, phase, batch):
        if phase == "pre-training":
            alone = self.encoder1(batch, torch.full_like(batch, -1)).split(1)
            return self.cross_entropy("user_predictor", 0, list(map(self.attend, alone)), batch)
        batch, solo = self.examples.unpack(batch), self.examples.user_batch
        rows = self.encoder1(batch.people, batch.hidden).split(batch.offsets.diff().tolist())
        encoded = [self.mlp("encoder2", self.attend(z)) for z in rows]  # Eq. 17
        users, members = encoded[:solo], encoded[solo:]
        shares = [(z * self.weights["query"]).sum(2, keepdim=True).softmax(0) for z in members]
        groups = [(a * z).sum(0, keepdim=True) for a, z in zip(shares, members, strict=True)]
        loss = self.cross_entropy("user_predictor", 0, users, batch.targets[:solo])
        loss = loss + self.mutual_information(members, groups)
        if phase == "primary":
            loss = loss + self.cross_entropy("group_predictor", 1, groups, batch.targets[solo:])
        return loss

    @torch.no_grad()
    def start(self, phase):
        """The phase's optimizer."""
        if phase != "primary":
            return torch.optim.Adam(self.weights.values(), 5e-3)
        for name, weight in self.weights.items():
            users = name.replace("group_", "user_").replace("item_tables.1", "item_tables.0")
            weight.copy_(self.weights[users])
        return torch.optim.Adam(self.weights.values(), 5e-3, eps=self.settings.primary_epsilon)


@pytest.fixture
def drawn(monkeypatch):
    """The latest step's dropout seed and negatives."""
    drawn, bag, discriminator = {}, ops.history_bag, ops.discriminator_loss

    def recording_bag(table, *args, seed=None, **options):
        drawn["seed"] = random.seed_for(table, seed)
        return bag(table, *args, seed=drawn["seed"], **options)

    def recording_discriminator(*args, **options):
        loss, drawn["negatives"] = discriminator(*args, **options, return_negatives=True)
        return loss

    monkeypatch.setattr(ops, "history_bag", recording_bag)
    monkeypatch.setattr(ops, "discriminator_loss", recording_discriminator)
    return drawn


@pytest.mark.parametrize("choices", [{}, PLAIN], ids=["preset", "plain"])
def test_the_fused_model_follows_its_twin_through_every_phase(data, drawn, choices):
    model, index = build("daga-paper", data, SMALL | choices).train(), Index(data.up_to(0))
    phases, twin = model.phases(Job(index, judge=None)), None
    assert [phase.name for phase in phases] == ["pre-training", "fine-tuning", "primary"]
    for phase in phases:
        if phase.start:
            phase.start()
        twin = twin or Twin(model.network, Examples(index, model.settings), drawn)
        step, optimizer = Step(phase.loss, phase.optimizers()), twin.start(phase.name)
        for batch in phase.batches(np.random.default_rng(0))[:6]:
            got, want = step(batch), twin.loss(phase.name, batch)
            optimizer.zero_grad()
            want.backward()
            optimizer.step()
            assert got.item() == pytest.approx(want.item(), rel=1e-5)
            # A step moves a weight by up to 5e-3.
            weights = dict(model.network.named_parameters())
            torch.testing.assert_close(weights, twin.weights, atol=5e-4, rtol=0, check_dtype=False)


def test_the_preset_keeps_the_papers_stated_settings():
    assert (PAPER.width, PAPER.factors, PAPER.heads, PAPER.layers) == (192, 8, 4, 2)
    assert (PAPER.learning_rate, PAPER.anneal, PAPER.batch_size) == (5e-3, False, 256)
    assert (PAPER.input_dropout, PAPER.negatives, PAPER.mi_weight) == (0.4, 5, 1)
    assert (PAPER.pretrain_epochs, PAPER.finetune_epochs) == (100, 100)


def test_an_untrained_network_prefers_a_historys_own_items():
    network = DAGA(500, PAPER).eval()
    network.copy_user_predictor()
    items = torch.tensor([3, 141, 59])
    logits = network(items, torch.tensor([0, 3]), torch.tensor([0]), torch.tensor([0, 1]))
    assert set(logits[0].topk(3).indices.tolist()) == set(items.tolist())


def test_the_bias_starts_from_popularity_and_a_trained_one_stays(data):
    network, histories = DAGA(len(data.items), PAPER, width=8), Index(data).histories
    start_from_popularity(network, histories)
    bias = network.item_tables[0].bias.detach()
    shares = (histories.with_values(None).matrix(len(bias)).T / histories.sizes.clip(1)).sum(1)
    assert bias.softmax(0).tolist() == pytest.approx(shares / shares.sum(), rel=0.1, abs=1e-3)
    bias.fill_(1)
    start_from_popularity(network, histories)
    assert (bias == 1).all()


def test_the_presets_initial_weights_learn_sooner_than_glorots(data):
    short = {"width": 64, "pretrain_epochs": 4, "finetune_epochs": 0, "epochs": 0}
    chosen, plain = (
        Recommender("daga-paper", **short, **choices).fit(data).history[-1]["loss"]
        for choices in ({}, PLAIN)
    )
    assert chosen < 0.9 * plain
