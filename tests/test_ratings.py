import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from daga_fast import CAMCGRS, InputError, Recommender
from daga_fast.data import generate
from daga_fast.evaluation.ratings import against_chance
from daga_fast.training.trainer import Trainer

from .support import RATED, frame, write


@pytest.fixture(scope="module")
def tables():
    return {
        **generate.ratings(),
        "eligible": frame("occasion item", "lunch 1", "lunch 2", "lunch 3"),
    }


@pytest.fixture(scope="module", params=["ca-mcgrs", "ca-mcgrs-paper"])
def model(request, tables):
    return Recommender(request.param, epochs=6).fit(tables, **RATED)


def test_the_network_equals_one_on_multihead_attention():
    ours = CAMCGRS([5, 7], 2)
    theirs, attention = copy.deepcopy(ours), nn.MultiheadAttention(16, 4, batch_first=True)
    attention.in_proj_weight, attention.in_proj_bias, attention.out_proj = (
        ours.qkv.weight,
        ours.qkv.bias,
        ours.out,
    )
    theirs.attend = lambda x: attention(x, x, x)[0]
    rows = (
        torch.randint(-1, 8, (9, 2)),
        torch.randn(9, 2).index_fill(0, torch.tensor([3]), torch.nan),
    )
    torch.testing.assert_close(ours(*rows), theirs(*rows))


def test_it_beats_the_baselines(model):
    test, baselines = model.report["test"], model.report["details"]["test"]["baselines"]
    assert test["rmse"] < baselines["ridge"]["rmse"] < baselines["item-mean"]["rmse"]
    assert test["rmse"] < test["rmse_without_criteria"]
    assert 0.5 < test["ndcg@10"] <= 1


@pytest.mark.parametrize(("scenario", "tokens"), [("GRS", 3), ("MCGRS", 6), ("SC", 7), ("MC", 8)])
def test_scenarios(tables, scenario, tokens):
    rated = {"group_ratings": tables["group_ratings"].assign(day="mon")}
    model = Recommender("ca-mcgrs-paper", scenario=scenario, epochs=1)
    model.fit(rated, criteria=RATED["criteria"], contexts=["occasion", "day"])
    assert model.model.network.tokens == tokens


def test_top_k_is_unrated_eligible_and_explained(model, tables):
    rated = set(tables["group_ratings"].query("group == 4")["item"].astype(str))
    top = model.recommend(group=4, k=99, context={"occasion": "dinner"}, explain=True)
    assert set(top["item"]) == set(model.data.items.names) - rated
    assert list(top["evidence"][0]) == RATED["criteria"]
    blind = model.predict(top[["item"]].assign(group=4, occasion="dinner"))
    assert blind["prediction"].tolist() == pytest.approx(top["score"].clip(1, 5).tolist(), abs=1e-4)
    assert (
        set(model.recommend(group=4, context={"occasion": "lunch"})["item"])
        == {"1", "2", "3"} - rated
    )
    with pytest.raises(InputError, match="unknown occasion 'brunch'"):
        model.recommend(group=4, context={"occasion": "brunch"})


def test_predict_names_what_it_has_never_seen(model):
    rows = frame("group item occasion food", "1 2 lunch 4", "new 2 lunch NA", "1 pub brunch 1")
    result = model.predict(rows)
    assert result["prediction"].between(1, 5).all()
    assert result["note"].tolist() == [
        "",
        "unknown group 'new'",
        "unknown item 'pub'; unknown occasion 'brunch'",
    ]
    assert model.predict(rows[:1])["prediction"][0] == pytest.approx(
        result["prediction"][0], abs=1e-5
    )
    assert model.predict(rows[:0]).empty


def test_a_saved_model_predicts_the_same(model, tables, tmp_path):
    model.save(tmp_path / "m")
    loaded, rows = Recommender.load(tmp_path / "m"), tables["group_ratings"][:20]
    pd.testing.assert_frame_equal(loaded.predict(rows), model.predict(rows))
    assert loaded.evaluate(write(tables, tmp_path / "d"))["test"] == model.report["test"]


@pytest.fixture(scope="module")
def default(tables):
    return Recommender(epochs=6).fit(tables, **RATED)


def test_each_known_criterion_helps(default):
    held = default.data.group_ratings["split"].to_numpy() > 0
    rows = generate.ratings()["group_ratings"][held]
    errors = [
        np.std(
            default.predict(rows.drop(columns=RATED["criteria"][known:]))["prediction"].to_numpy()
            - rows["rating"]
        )
        for known in range(4)
    ]
    assert errors == sorted(errors, reverse=True)


def test_a_new_group_is_served_from_its_members_own_ratings(default, tables):
    means = tables["user_ratings"].groupby("user")["rating"].mean().sort_values()
    harsh, kind = (
        default.recommend(users, 99)["score"].mean()
        for users in (means.index[:4], means.index[-4:])
    )
    assert kind > harsh + 0.3


def test_test_ratings_never_reach_the_model(tables):
    split = np.random.default_rng(0).choice(
        ["train", "validation", "test"], 2000, p=[0.8, 0.1, 0.1]
    )
    ratings = tables["group_ratings"].assign(split=split)
    changed = ratings.assign(
        rating=ratings["rating"].mask(split == "test", 9),
        food=ratings["food"].mask(split == "test", 9),
    )
    first, second = (
        Recommender(epochs=2).fit({**tables, "group_ratings": r}, **RATED)
        for r in (ratings, changed)
    )
    pd.testing.assert_frame_equal(first.predict(ratings), second.predict(ratings))


@pytest.mark.parametrize("name", ["ca-mcgrs", "ca-mcgrs-paper"])
def test_any_scale_empty_cells_and_one_row(tables, name):
    ratings = tables["group_ratings"].assign(food=lambda t: t["food"].mask(t.index % 3 == 0))
    scaled = ratings.assign(rating=ratings["rating"] * 20 - 300, price=ratings["price"] / 1000)
    small, large = (
        Recommender(name, epochs=2).fit({"group_ratings": r}, **RATED).report["test"]
        for r in (ratings, scaled)
    )
    assert large["rmse"] == pytest.approx(20 * small["rmse"], rel=0.02)
    one = Recommender(name, epochs=1).fit({"group_ratings": ratings[:1]}, **RATED)
    assert one.predict(ratings[:2])["prediction"].tolist() == [ratings["rating"][0]] * 2


def test_the_ranking_is_far_above_chance_and_a_reversed_one_far_below(default):
    ranking = default.report["details"]["test"]["ranking"]
    assert ranking["ndcg@10"] == default.report["test"]["ndcg@10"] > ranking["chance"]
    assert ranking["above_chance"] > 0.25
    groups, gains = np.repeat(np.arange(50), 3), np.random.default_rng(0).integers(2, 5, 150)
    best, constant, worst = (against_chance(groups, gains, gains * s) for s in (1, 0, -1))
    assert (best["above_chance"], constant["above_chance"]) == pytest.approx((1, 0))
    assert worst["above_chance"] < -0.8 < 0.8 < worst["ndcg@10"]


def in_context(rows=3000, seed=0):
    """Even items are best in the morning, and so is everything for users below 10."""
    rng = np.random.default_rng(seed)
    user, item, morning = (rng.integers(n, size=rows) for n in (60, 20, 2))
    suits = (morning * 2 - 1) * (np.where(item % 2, -0.8, 0.8) + 0.7 * (user < 10))
    rating = 3 + suits + rng.normal(0, 0.6, (60, 20))[user, item] + rng.normal(0, 0.3, rows)
    time = np.array(["evening", "morning"])[morning]
    return pd.DataFrame({"user": user, "item": item, "rating": rating, "Time": time})


@pytest.fixture(scope="module")
def contextual():
    return Recommender("ca-mcgrs", epochs=1).fit({"user_ratings": in_context()}, contexts=["Time"])


def morning_lead(model, members, item):
    rows = pd.DataFrame({"members": members, "item": item, "Time": ["morning", "evening"]})
    morning, evening = model.predict(rows)["prediction"]
    return morning - evening


def test_items_and_people_have_their_own_contexts(contextual):
    assert morning_lead(contextual, "30", 0) == pytest.approx(1.6, abs=0.4)
    assert morning_lead(contextual, "30", 1) == pytest.approx(-1.6, abs=0.4)
    assert morning_lead(contextual, "3", 0) == pytest.approx(3.0, abs=0.6)
    baselines = contextual.report["details"]["test"]["baselines"]
    assert baselines["context-ridge"]["rmse"] < 0.8 * baselines["ridge"]["rmse"]
    assert contextual.report["test"]["rmse"] < 0.8 * baselines["context-ridge"]["rmse"]
    assert "members-mean" in baselines


def test_a_group_of_individuals_gets_the_mean_of_their_ratings(contextual):
    rows = pd.DataFrame({"members": ["20", "21", "20,21"], "item": 4})
    first, second, both = contextual.predict(rows)["prediction"]
    assert both == pytest.approx((first + second) / 2, abs=1e-4)
    assert first != second


def test_a_context_is_a_reason(contextual):
    top = contextual.recommend(["30", "31"], 3, context={"Time": "morning"}, explain=True)
    assert all(int(item) % 2 == 0 for item in top["item"])
    assert any("when Time is morning" in reason for reason in top["reason"])


def test_groups_follow_what_only_their_members_ratings_say_of_a_context():
    own = in_context()
    tables = {
        "user_ratings": own,
        "members": pd.DataFrame({"group": np.arange(60) // 2, "user": np.arange(60)}),
        "group_ratings": in_context(200, 1).query("item > 1").assign(group=lambda t: t.user // 2),
    }
    tables["group_ratings"] = tables["group_ratings"].drop(columns="user")
    model = Recommender(epochs=1).fit(tables, contexts=["Time"])
    assert morning_lead(model, "30,31", 0) > 0.8 > -0.8 > morning_lead(model, "30,31", 1)


@pytest.mark.parametrize("fixture", ["default", "contextual"])
def test_a_newcomers_ratings_count(request, fixture):
    model, others = request.getfixturevalue(fixture), [11, 12, 13]
    harsh, kind = (
        model.score(items=others, newcomers=[dict.fromkeys(range(8), rating)])["score"].mean()
        for rating in (1, 5)
    )
    assert kind > harsh + 0.3


def test_a_resumed_run_keeps_the_linear_fit(tables, tmp_path, monkeypatch):
    whole = Recommender(epochs=2).fit(tables, **RATED)
    assert [record["phase"] for record in whole.history] == ["linear", "ratings", "ratings"]
    epoch = Trainer._epoch

    def stop_after_one(trainer, *arguments):
        if trainer.progress.epoch:
            raise KeyboardInterrupt
        return epoch(trainer, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Trainer, "_epoch", stop_after_one)
        Recommender(epochs=2).fit(tables, out=tmp_path, **RATED)
    resumed = Recommender(epochs=2).fit(tables, out=tmp_path, resume=True, **RATED)
    assert resumed.report["test"] == pytest.approx(whole.report["test"])


def test_added_ratings_of_new_ids_count_and_survive_saving(default, tmp_path):
    default.save(tmp_path)
    model, rows = Recommender.load(tmp_path), frame("group item", "new 20", "4 pier")
    before = model.predict(rows)["prediction"]
    ratings = [*(f"new {item} 1" for item in range(12)), *(f"{g} pier 5" for g in range(10, 22))]
    added = frame("group item rating", *ratings).assign(food=None, price=None, noise=None)
    model.add(
        {"members": frame("group user", "new ann"), "group_ratings": added.assign(occasion="tea")}
    )
    after = model.predict(rows)["prediction"]
    assert after[0] < before[0] - 0.8
    assert after[1] > before[1] + 0.8
    model.save(tmp_path, overwrite=True)
    assert Recommender.load(tmp_path).predict(rows)["prediction"].tolist() == after.tolist()
