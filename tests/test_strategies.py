"""Strategies, weights, reasons and `score`, for every kind of model."""

import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

from daga_fast import InputError, Recommender, UnknownIdWarning
from daga_fast.data import Index, generate
from daga_fast.serving import answers
from daga_fast.serving.query import Query
from daga_fast.serving.requests import Request

from .support import RATED, frame, quick, town

TRIO = ["1", "2", "7"]
STRATEGIES = ["group", "average", "least-misery", "most-pleasure", "fair"]
NAMES = ["counts", "daga", "votes", "popular", "average", "ca-mcgrs"]


@cache
def fitted(name):
    model = Recommender(name, **quick(name))
    return model.fit(generate.ratings(), **RATED) if name == "ca-mcgrs" else model.fit(town())


def top(model, members=TRIO, k=10, **options):
    return model.recommend(members, k, **options)["item"].tolist()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("strategy", "combine"),
    [("average", "mean"), ("least-misery", "min"), ("most-pleasure", "max")],
)
def test_a_strategy_combines_the_members_own_scores(name, strategy, combine):
    model = fitted(name)
    got = model.recommend(TRIO, 999, strategy=strategy, explain=True)
    own = pd.DataFrame(got["member_scores"].tolist())
    assert got["score"].tolist() == pytest.approx(own.agg(combine, axis=1).tolist(), rel=1e-4)
    assert got["score"].is_monotonic_decreasing
    alone = model.score(["7"], got["item"], strategy="average")["score"]
    assert own["7"].tolist() == pytest.approx(alone.tolist(), rel=1e-3)
    assert all(reason.endswith(".") for reason in got["reason"])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_recommend_score_and_batches_agree(name, strategy):
    model = fitted(name)
    one = model.recommend(TRIO, 8, strategy=strategy, exclude=["3"])
    assert "3" not in one["item"].tolist()
    scored = model.score(TRIO, one["item"][::-1], strategy=strategy)
    assert scored["score"][::-1].tolist() == pytest.approx(one["score"].tolist(), rel=1e-4)
    many = model.recommend_many([["4"], TRIO], 8, strategy=strategy, exclude=["3"])
    assert many.query("group == '1'")["score"].tolist() == pytest.approx(
        one["score"].tolist(), rel=1e-4
    )


@pytest.mark.parametrize("strategy", STRATEGIES[1:])
def test_a_large_group_is_scored_in_blocks(strategy, monkeypatch):
    model, members = fitted("counts"), list("1234567")
    whole = top(model, members, strategy=strategy, weights={"2": 3})
    monkeypatch.setattr("daga_fast.models.scores.DENSE_SCORES", 2 * len(model.data.items))
    assert top(model, members, strategy=strategy, weights={"2": 3}) == whole


@pytest.mark.parametrize("strategy", STRATEGIES[1:])
def test_weights(strategy):
    model, ask = fitted("counts"), {"strategy": strategy}
    assert top(model, weights=dict.fromkeys(TRIO, 5), **ask) == top(model, **ask)
    assert top(model, weights={"7": 0}, **ask) == top(model, ["1", "2"], **ask) != top(model, **ask)
    own = set(top(model, ["7"], **ask))
    light, heavy = (len(own & set(top(model, weights={"7": w}, **ask))) for w in (0.05, 50))
    assert heavy > light


def test_weights_alone_ask_for_the_average():
    model = fitted("counts")
    assert top(model, weights={1: 2}) == top(model, weights={"1": 2}, strategy="average")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "best"}, "one of .*least-misery"),
        ({"strategy": "group", "weights": {"1": 2}}, "weighs members by itself"),
        ({"weights": {"9": 2}}, "'9', who are not among the members"),
        ({"weights": {"1": -1}}, "0 or more"),
        ({"weights": {"1": float("nan")}}, "weight of '1'"),
        ({"weights": {"1": "2"}}, "weight of '1'"),
        ({"weights": [1, 2, 3]}, "must map"),
        ({"weights": dict.fromkeys(TRIO, 0)}, "weight 0"),
    ],
)
def test_bad_strategies_and_weights(options, message):
    with pytest.raises(InputError, match=message):
        fitted("votes").recommend(TRIO, **options)


def test_without_group_events_the_default_is_the_average():
    model = Recommender("counts", **quick("counts")).fit({"user_items": town()["user_items"]})
    assert top(model) == top(model, strategy="average")
    with pytest.raises(InputError, match="group events"):
        model.recommend(TRIO, strategy="group")


def test_fair_gives_the_odd_one_out_something():
    rng = np.random.default_rng(0)
    rows = [
        (user, f"{'ab'[user % 2]}{item}")
        for user in range(200)
        for item in rng.choice(30, 12, replace=False)
    ]
    log = {"user_items": pd.DataFrame(rows, columns=["user", "item"])}
    model = Recommender("counts", evidence_steps=200).fit(log)
    ask = {"members": [0, 2, 4, 6, 1], "k": 5, "new_items_only": True}
    assert {item[0] for item in top(model, **ask)} == {"a"}
    kinds = [item[0] for item in top(model, **ask, strategy="fair")]
    assert kinds.count("a") > kinds.count("b") > 0


def test_score_keeps_the_order_repeats_and_unknown_items():
    model = fitted("counts")
    with pytest.warns(UnknownIdWarning, match="'pub'"):
        got = model.score(TRIO, [5, "pub", 3, 5], explain=True)
    assert got["item"].tolist() == ["5", "pub", "3", "5"]
    assert got["score"].isna().tolist() == [False, True, False, False]
    assert got["score"][0] == got["score"][3] != got["score"][2]
    plain = json.loads(json.dumps(answers.json_items(got), allow_nan=False))
    assert plain["unknown_items"] == ["pub"]
    assert model.score(TRIO, [], explain=True).empty


@pytest.mark.filterwarnings("ignore::daga_fast.UnknownIdWarning")
@pytest.mark.parametrize("name", ["counts", "ca-mcgrs"])
def test_nobody_known_gets_the_same_from_every_call(name):
    model = fitted(name)
    listed = model.recommend(["zed"], strategy="fair", explain=True)
    scored = model.score(["zed"], listed["item"])
    assert "fallback" in scored.attrs
    assert scored["score"].tolist() == pytest.approx(listed["score"].tolist())


@pytest.mark.filterwarnings("ignore::daga_fast.UnknownIdWarning")
@pytest.mark.parametrize("strategy", [None, "fair"])
def test_requests_answered_together_equal_those_alone(strategy):
    model, query = fitted("votes"), Query(strategy=strategy)
    requests = [Request(TRIO), Request(["zed"]), Request(group="nope"), Request(["3", "zed"])]
    index = Index(model.data.servable())
    got = answers.recommend_each(model.model, index, requests, query, k=3)
    assert "unknown group" in str(got.pop(2))
    alone = [model.recommend(m, 3, strategy=strategy) for m in (TRIO, ["zed"], ["3", "zed"])]
    assert got == [answers.json_items(answer) for answer in alone]


@pytest.mark.parametrize("name", ["counts", "daga", "votes"])
@pytest.mark.parametrize("strategy", ["group", "fair"])
def test_reasons_are_true(name, strategy):
    tables = town()
    together = tables["group_items"].merge(tables["members"])
    had = pd.concat([tables["user_items"], together])[["user", "item"]].astype(str)
    had, checked = set(had.itertuples(index=False, name=None)), 0
    got = fitted(name).recommend(TRIO, 60, strategy=strategy, explain=True)
    for item, reason in zip(got["item"], got["reason"], strict=True):
        if who := re.fullmatch(r"([\d, and]+) ha(?:s|ve) chosen this before\.", reason):
            assert set(re.findall(r"\d+", who[1])) == {u for u in TRIO if (u, item) in had}
            checked += 1
        elif like := re.fullmatch(r"This is close to (\d+), which (\d+) has chosen\.", reason):
            assert like[2] in TRIO
            assert (like[2], like[1]) in had
            checked += 1
    assert checked >= 10


def test_reasons_name_newcomers_in_order():
    tables = {
        "members": frame("group user", "g a", "h b"),
        "group_items": frame("group item", "g x", "h y", "h y"),
    }
    got = Recommender("votes").fit(tables).recommend(newcomers=[["y"], ["x"]], explain=True)
    assert got.set_index("item")["reason"]["y"] == "newcomer 1 has chosen this before."
