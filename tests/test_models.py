"""One contract for every ranking model, then what is particular to each."""

import numpy as np
import pandas as pd
import pytest
import torch

from daga_fast import DAGA, InputError, Recommender
from daga_fast.data import DataOptions, Index, load
from daga_fast.models import MODELS, Ranker
from daga_fast.models.counts.settings import CountsSettings
from daga_fast.models.daga.batches import Examples
from daga_fast.models.daga.losses import Losses
from daga_fast.models.daga.model import DagaModel
from daga_fast.models.daga.settings import DagaSettings
from daga_fast.ops.counts import MAX_HISTORY, PLAIN_COUNTS

from .support import NETWORK, QUICK, frame, quick, random_visits, town

RANKERS = [name for name, preset in MODELS.items() if issubclass(preset.kind, Ranker)]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(scope="module")
def data():
    return load(town())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", RANKERS)
def test_contract_of_every_model(name, device, data, tmp_path):
    model = Recommender(name, device=device, **quick(name)).fit(data, out=tmp_path / "m")
    top = model.recommend(["3", "7", "11"], 12, explain=True)
    assert top["item"].nunique() == 12
    assert top["score"].is_monotonic_decreasing
    pd.testing.assert_frame_equal(model.recommend([11, "3", "7", "7"], 12, explain=True), top)

    many = model.recommend_many([["1"], ["3", "7", "11"]], 12).query("group == '1'")
    assert many["score"].tolist() == pytest.approx(top["score"].tolist(), abs=1e-4)
    assert len(model.recommend(data.users.names, 10**6)) == len(data.items)

    loaded = Recommender.load(tmp_path / "m")
    assert loaded.recommend(["3", "7", "11"], 12)["score"].tolist() == pytest.approx(
        top["score"].tolist(), abs=1e-4
    )
    assert loaded.evaluate()["test"] == pytest.approx(model.report["test"], abs=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, {"sampled_items": 32}], ids=["exact", "sampled"])
def test_daga_learns(data, device, options):
    settings = {"width": 64, "pretrain_epochs": 12, "epochs": 4, "learning_rate": 0.01, **options}
    report = Recommender("daga", device=device, **settings).fit(data).report
    assert (
        report["test"]["recall@20"]
        > 2 * report["details"]["test"]["baselines"]["popular"]["recall@20"]
    )


def test_daga_plus_stops_its_network_as_daga_does(data):
    alone, plus = (
        Recommender(name, **quick(name)).fit(data).history for name in ("daga", "daga-plus")
    )
    assert [e.get("validation") for e in plus[-5:-1]] == pytest.approx(
        [e.get("validation") for e in alone], abs=0.03
    )


def test_daga_plus_beats_counting():
    report = (
        Recommender("daga-plus", **{**QUICK, "evidence_steps": 200}).fit(town(groups=3000)).report
    )
    assert report["test"]["ndcg@20"] > report["details"]["test"]["baselines"]["votes"]["ndcg@20"]


@pytest.mark.parametrize("timed", [True, False])
def test_copied_group_visits_give_nothing_away(timed):
    report = Recommender(**QUICK).fit(random_visits(copied=True, timed=timed)).report
    assert report["test"]["recall@20"] == pytest.approx(20 / 200, abs=0.04)


@pytest.mark.parametrize(
    "options", [{"aggregator": "mean", "layers": 1}, {"aggregator": "max", "layers": 3}, {}]
)
def test_daga_is_a_plain_module_whose_groups_are_independent(options):
    network = DAGA(30, width=8, factors=2, **options).eval()
    histories = torch.randint(30, (12,)), torch.tensor([0, 3, 3, 7, 12])
    both = network(*histories, torch.tensor([0, 2, 3, 1, 2]), torch.tensor([0, 2, 5]))
    second = network(*histories, torch.tensor([2, 1, 3]), torch.tensor([0, 3]))
    torch.testing.assert_close(both[1:], second)


def test_each_phase_updates_what_algorithm_1_says(data):
    settings = DagaSettings(**NETWORK, shared_items=False)
    network, examples = DagaModel(data, settings).network, Examples(Index(data.up_to(0)), settings)
    losses, rng, cpu = Losses(network, examples), np.random.default_rng(0), torch.device("cpu")
    users, groups = examples.user_batches(rng, cpu)[0], examples.batches(rng, cpu, False)[0]

    def untouched(loss):
        network.zero_grad()
        loss.backward()
        return {name.split(".")[0] for name, p in network.named_parameters() if p.grad is None}

    later = {"group_predictor", "item_tables"}  # the groups' table
    assert untouched(losses.pretraining(users)) == {"encoder2", "query", "discriminator", *later}
    assert untouched(losses.finetuning(groups)) == later
    assert untouched(losses.primary(groups)) == set()


def test_a_step_is_the_same_on_every_kernel_and_with_padding(target, data):
    settings = DagaSettings(
        **NETWORK, batch_size=8, precision="float32", dropout=0.0, input_dropout=0.0, negatives=0
    )
    network, examples = DagaModel(data, settings).network, Examples(Index(data.up_to(0)), settings)

    def step(device, dtype, padded):
        batch = examples.batches(np.random.default_rng(0), device, padded)[0]
        loss = Losses(network.to(device, dtype), examples).primary(batch)
        return [
            t.float().cpu() for t in (loss, *torch.autograd.grad(loss, list(network.parameters())))
        ]

    with pytest.warns(UserWarning, match="float64"):
        want = step(torch.device("cpu"), torch.float64, False)
    torch.testing.assert_close(step(torch.device(target.device), torch.float32, True), want)


SMALL = {
    "members": frame("group user", "g a", "g b", "h a", "h b", "h c", "i c", "i d"),
    "group_items": frame(
        "group item time split",
        "g x 1 train",
        "g x 2 train",
        "g w 3 train",
        "g y 4 train",
        "h y 5 train",
        "i z 6 train",
    ),
    "user_items": frame("user item time", "a v 1", "b v 1", "a z 1"),
    "items": frame("item", "x", "cold"),
}


@pytest.fixture
def small():
    return load(SMALL, DataOptions(held_out=[0, 0]))


def test_a_training_example_never_sees_its_own_visits(data):
    examples = Examples(Index(data.up_to(0)), DagaSettings())
    train, histories = data.up_to(0), examples.histories
    for example, group in enumerate(np.unique(train.group_items["owner"])[:40]):
        for user in data.members[group]:
            others = [g for g in range(len(data.groups)) if g != group and user in data.members[g]]
            want = {
                *train.user_items.query("owner == @user")["item"],
                *train.group_items[train.group_items["owner"].isin(others)]["item"],
            }
            sources = examples.sources[histories.offsets[user] : histories.offsets[user + 1]]
            assert set(histories[user][sources != example]) == want


def test_counts_are_exact(small):
    index = Index(small)
    found = index.graph.count(
        index.groups(np.array([0])), CountsSettings(related_items=9).search, raw=True
    )
    items = small.items.names[found.items]
    counts = pd.DataFrame(found.counts.numpy(), items, PLAIN_COUNTS).sort_index()
    assert counts.index.tolist() == ["v", "w", "x", "y", "z"]
    assert counts["members_with_item"].tolist() == [2, 2, 2, 2, 1]
    assert counts["own_visits"].tolist() == [0, 1, 2, 1, 0]
    assert counts["visits_in_company"].tolist() == [0, 2, 4, 4, 0]
    assert counts["overlapping_groups"].tolist() == pytest.approx([0, 0, 0, 4 / 9, 0])
    assert counts["groups_like_own"].tolist() == [0, 0, 0, 1, 0]
    assert counts["item_visits"].tolist() == [0, 1, 2, 2, 1]


def test_counting_is_bounded_for_a_user_in_thousands_of_groups():
    groups = np.arange(20_000)
    tables = {
        "members": pd.DataFrame(
            {"group": np.tile(groups, 2), "user": [*groups, *[-1] * len(groups)]}
        ),
        "group_items": pd.DataFrame({"group": groups, "item": groups}),
    }
    index = Index(load(tables))
    found = index.graph.count(index.groups(groups[:1]), CountsSettings(related_items=100).search)
    assert len(found.items) < MAX_HISTORY + 400


def test_an_item_that_nobody_has_had_ranks_last(small):
    assert Recommender("daga-plus", **QUICK).fit(small).recommend(["d"])["item"].iloc[-1] == "cold"


def test_people_whose_bookings_each_have_an_id_get_their_usual_place():
    booking = np.arange(1200)
    pair = booking % 100
    tables = {
        "members": pd.DataFrame({"group": np.tile(booking, 2), "user": [*pair, *(pair + 1) % 100]}),
        "group_items": pd.DataFrame({"group": booking, "item": pair, "time": booking}),
    }
    model = Recommender("daga-plus", **QUICK).fit(tables)
    assert model.recommend([7, 8], 1)["item"].tolist() == ["7"]


def test_counting_baselines(small):
    def top(name, **who):
        return "".join(Recommender(name).fit(small).recommend(**who, k=3)["item"])

    assert top("popular", members=["d"])[:2] == "xy"
    assert top("usual", group="g") == "xyw"
    assert top("votes", members=["a", "d"]) == "zxy"


@pytest.mark.parametrize(
    ("name", "combine"), [("average", "mean"), ("least-misery", "min"), ("most-pleasure", "max")]
)
def test_aggregating_baselines(data, name, combine, monkeypatch):
    model = Recommender(name, **NETWORK).fit(data)
    monkeypatch.setattr("daga_fast.models.scores.DENSE_SCORES", 2 * len(data.items))

    def scores(*members):
        return model.recommend(members, 999).set_index("item")["score"].sort_index()

    want = pd.concat([scores(user) for user in "123"], axis=1).agg(combine, axis=1)
    assert scores(*"123").tolist() == pytest.approx(want.tolist(), rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"widht": 8}, "did you mean 'width'"),
        ({"width": 20}, "not divisible"),
        ({"layers": "2"}, "type int"),
        ({"epochs": -1}, "0 or more"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        Recommender("daga", **settings)


def test_a_model_too_large_for_memory_is_refused_before_allocating(data):
    with pytest.raises(InputError, match=r"needs .* GB"):
        Recommender("daga", width=800_000).fit(data)


def test_an_explanation_counts_a_one_off_group_as_its_score_does():
    tables = town()
    tables["group_items"]["split"] = "train"
    model = Recommender("daga-plus", **QUICK).fit(tables)
    model.model.counts.network.varies[PLAIN_COUNTS.index("own_visits")] = False
    model.model.eval()
    top = model.recommend(group=tables["group_items"]["group"][0], k=20, explain=True)
    assert not any("own_visits" in counts for counts in top["evidence"])
    assert any(counts.get("closest_group") == 1 for counts in top["evidence"])


def test_items_that_nobody_has_had_rank_by_what_they_are_like():
    tables, items = town(bookings=True), np.arange(240)
    new = frame("item town", *(f"new{t} t{t}" for t in range(4)), "blank -")
    described = pd.DataFrame({"item": items.astype(str), "town": [f"t{i % 4}" for i in items]})
    tables["items"] = pd.concat([described, new.replace("-", "")])
    model = Recommender("counts", evidence_steps=40).fit(tables)
    for home in range(4):
        ranked = model.recommend([home, home + 4, home + 8], 999)["item"].tolist()
        assert next(item for item in ranked if item.startswith("new")) == f"new{home}"
        assert ranked.index(f"new{home}") < 240
        assert ranked[-1] == "blank"
