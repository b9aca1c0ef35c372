"""GroupIM and AGREE against their equations. tests/test_models.py holds their common contract."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from daga_fast import Recommender
from daga_fast.data import Index, load
from daga_fast.models import build
from daga_fast.models.daga.batches import Examples
from daga_fast.models.daga.settings import DagaSettings
from daga_fast.models.rivals import agree, groupim

from .support import frame, quick, town

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def data():
    return load(town())


def scrambled(name, data, **settings):
    model = build(name, data, {"width": 8, "batch_size": 6, **settings})
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model


def assert_same_loss_and_gradients(model, got, want):
    torch.testing.assert_close(got, want)
    gradients = (torch.autograd.grad(loss, list(model.parameters())) for loss in (got, want))
    torch.testing.assert_close(*gradients, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("padded", [False, True])
def test_groupim_has_the_papers_loss(data, padded):
    model = scrambled("groupim", data, input_dropout=0.0, member_weight=0.7)
    examples = Examples(Index(data.up_to(0)), DagaSettings(batch_size=6))
    losses, histories = groupim.Losses(model, examples), examples.histories
    packed = examples.batches(np.random.default_rng(0), CPU, padded)[0]
    batch = examples.unpack(packed)
    strangers = losses.strangers(batch.targets[6:])
    losses.strangers = lambda lists: strangers

    def encoded(user, example=-2):
        sources = examples.sources[histories.offsets[user] : histories.offsets[user + 1]]
        items = histories[user][sources != example]
        bag = model.history[items].sum(0) / max(len(items), 1) ** 0.5
        return (model.encoder @ (bag + model.history_bias).tanh() + model.encoder_bias).tanh()

    want = 0
    for row, targets in enumerate(batch.targets[6:].tolist()):
        example = targets - len(histories)
        people = examples.members[example]
        members = torch.stack([encoded(user, example) for user in people])
        projected = members @ model.aggregator.T
        group = (projected @ model.query[0]).softmax(0) @ projected
        surprise = -(model.item_table @ group).log_softmax(0)
        others = torch.stack([encoded(user) for user in strangers[row].tolist()])
        inside, outside = ((e @ model.discriminator @ group).sigmoid() for e in (members, others))
        theirs = torch.stack([surprise[histories[user]].mean() for user in people])
        mutual = -torch.cat([inside, 1 - outside]).log().mean()
        want += surprise[examples.targets[targets]].mean() + mutual
        want += 0.7 * (inside.detach() * theirs).mean()
    assert_same_loss_and_gradients(model, losses.primary(packed), want / 6)


def test_half_of_groupims_negatives_are_drawn_by_the_groups_items(data):
    examples = Examples(Index(data.up_to(0)), DagaSettings())
    losses = groupim.Losses(scrambled("groupim", data, negatives=4000), examples)
    targets = len(examples.histories) + examples.groups[0]
    alike = np.array(
        [np.isin(examples.histories[u], examples.targets[targets]).any() for u in range(240)]
    )
    drawn = losses.strangers(torch.tensor([targets]))[0].numpy()
    assert alike.mean() < 0.5
    assert alike[drawn].mean() == pytest.approx(0.5 + alike.mean() / 2, abs=0.03)


def test_agree_trains_and_scores_by_the_papers_equations(data, monkeypatch):
    model, index = scrambled("agree", data, user_batch_size=5), Index(data.up_to(0))
    model.trained_users[:] = True
    batch = agree.Visits(index, model.settings).batches(np.random.default_rng(0), CPU)[0]
    layer = torch.cat([model.from_product.weight, model.from_chooser.weight], 1)
    layer = torch.cat([layer, model.from_item.weight], 1)

    def liking(chooser, item):
        pooled = torch.cat([chooser * model.items[item], chooser, model.items[item]])
        return model.output(F.linear(pooled, layer, model.from_item.bias).relu())[0]

    def group_liking(group, item):
        members = model.users[data.members[group]]
        keys = model.member_keys(members) + model.item_keys(model.items[item])
        weights = model.attention(keys.relu())[:, 0].softmax(0)
        return liking(weights @ members + model.groups[group], item)

    def table(score, owners, items):
        rows = zip(owners, items, strict=True)
        return torch.stack([torch.stack([score(owner, i) for i in row]) for owner, row in rows])

    together = table(group_liking, batch.groups.tolist(), batch.group_items)
    alone = table(liking, model.users[batch.users], batch.user_items)
    want = sum(((t[:, :1] - t[:, 1:] - 1) ** 2).mean() for t in (together, alone))
    want += 0.3 * torch.cat([model.users, model.items, model.groups]).square().sum(1).mean()
    assert_same_loss_and_gradients(model, model.loss(batch, penalty=0.3), want)

    monkeypatch.setattr("daga_fast.models.scores.DENSE_SCORES", 4000)  # several blocks of items
    with torch.no_grad():
        scores = model.scores(index, index.groups(batch.groups.numpy())).dense(slice(1, 6))
    torch.testing.assert_close(scores.gather(1, batch.group_items[1:]), together[1:])


@pytest.mark.parametrize("name", ["groupim", "agree"])
def test_a_rival_beats_popularity(data, name):
    report = Recommender(name).fit(data).report
    popular = report["details"]["test"]["baselines"]["popular"]
    assert report["test"]["recall@20"] > 1.5 * popular["recall@20"]


@pytest.mark.parametrize("name", ["groupim", "agree"])
def test_a_rival_follows_newcomers_additions_and_removals(data, name, tmp_path):
    model = Recommender(name, **quick(name)).fit(data)

    def scores(recommender, members, **request):
        top = recommender.recommend(members, 999, **request)
        return top.set_index("item")["score"].sort_index()

    newcomer = scores(model, [], newcomers=[["5", "9"]])
    assert (newcomer - scores(model, [], newcomers=[["100"]])).abs().max() > 1e-4
    model.add({"user_items": frame("user item", "zoe 5", "zoe 9")})
    assert scores(model, ["zoe"]).tolist() == pytest.approx(newcomer.tolist(), abs=1e-5)

    model.add(
        {
            "members": frame("group user", "pair 1", "pair yan"),
            "group_items": frame("group item", "pair fresh"),
        }
    )
    model.remove_users(["2"])
    assert "fresh" in scores(model, ["1", "yan"]).index
    model.save(tmp_path / "m")
    loaded = Recommender.load(tmp_path / "m")
    for members in (["1", "yan"], ["zoe", "3"]):
        assert scores(loaded, members).tolist() == pytest.approx(scores(model, members).tolist())
    if name == "agree":
        assert not loaded.model.users[data.users.lookup["2"]].any()


@pytest.mark.parametrize("name", ["groupim", "agree"])
def test_a_rival_needs_no_individual_visits(name):
    tables = town(users=40, items=60, groups=80)
    del tables["user_items"]
    model = Recommender(name, **quick(name)).fit(tables)
    top = model.recommend(tables["members"]["user"][:2].tolist(), 5, explain=True)
    assert top["score"].nunique() == 5
    assert np.sum(list(top.attrs["member_weights"].values())) == pytest.approx(1)
