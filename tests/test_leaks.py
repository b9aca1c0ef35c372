"""Copies neither flatter the report nor teach the model that is served."""

import numpy as np
import pandas as pd
import pytest

from daga_fast import Recommender
from daga_fast.data import DataOptions, generate, load
from daga_fast.data.protocol import TEST, TRAIN

from .data.test_copies import WHO, noise
from .support import RATED


def test_the_headline_is_cautious_and_the_other_figure_stands_beside_it():
    members, visits, solo, went = noise()
    own = pd.concat([solo, WHO["booker"](went)])[["user", "item"]]
    tables = {"members": members, "group_items": visits[["group", "item"]], "user_items": own}
    report = Recommender("votes").fit(tables).report
    assert report["test"]["recall@20"] < 0.1
    assert report["details"]["test"]["with_possible_copies"]["recall@20"] > 0.4


@pytest.mark.parametrize("copied", [True, False])
def test_distinct_histories_do_not_teach_the_model_to_avoid_favourites(copied):
    rng = np.random.default_rng(0)
    favourites, people = rng.integers(500, size=(600, 6)), rng.integers(600, size=(1300, 3))
    chosen = favourites[people[:, 0], rng.integers(6, size=1300)]
    members = pd.DataFrame({"group": np.repeat(range(1000), 3), "user": people[:1000].ravel()})
    visits = pd.DataFrame({"group": range(1000), "item": chosen[:1000]})
    own = pd.DataFrame({"user": np.repeat(range(600), 6), "item": favourites.ravel()})
    if copied:
        own = pd.concat([own, visits.merge(members)[["user", "item"]]])
    tables = {"members": members, "group_items": visits, "user_items": own.drop_duplicates()}

    def on_later_visits(model):
        lists = model.fit(tables).recommend_many(people[1000:].tolist(), 20)["item"]
        return (lists.to_numpy(int).reshape(-1, 20) == chosen[1000:, None]).any(1).mean()

    counts = Recommender("counts", evidence_steps=100)
    assert on_later_visits(counts) >= on_later_visits(Recommender("votes")) > 0.5


def random_ratings():
    """Members, group ratings that nothing predicts, and those ratings for each member."""
    rng = np.random.default_rng(0)
    members = pd.DataFrame({"group": np.repeat(range(300), 3), "user": range(900)})
    rated = pd.DataFrame(
        {"group": rng.integers(300, size=2000), "item": rng.integers(200, size=2000)}
    )
    rated = rated.drop_duplicates(ignore_index=True)
    rated["rating"], rated["time"] = rng.integers(1, 6, len(rated)), 1000 * rated.index
    return members, rated, rated.reset_index(names="visit").merge(members)


HABITS = {
    "at once": lambda went: went,
    "untimed": lambda went: went.drop(columns="time"),
    "later": lambda went: went.assign(time=went["time"] + 50_000 + 97 * went.index),
    "earlier": lambda went: went.assign(time=went["time"] - 50_000 - 97 * went.index),
    "own opinions": lambda went: went.drop(columns="time").assign(
        rating=went["rating"] + np.random.default_rng(0).normal(0, 0.3, len(went))
    ),
}


@pytest.mark.parametrize("who", ["all", "booker"])
@pytest.mark.parametrize("habit", HABITS)
def test_members_ratings_do_not_give_the_groups_away(who, habit):
    members, rated, went = random_ratings()
    own = HABITS[habit](WHO[who](went)).drop(columns=["group", "visit"])
    data = load({"members": members, "group_ratings": rated, "user_ratings": own})
    assert len(data.servable().user_ratings) == len(own)
    report = Recommender(epochs=0).fit(data).report
    assert 1.3 < report["test"]["rmse"] < 1.6  # a guess gets 1.41


def test_copied_ratings_are_not_learned_from_but_members_own_are():
    members, rated, went = random_ratings()
    copies = {
        "members": members,
        "group_ratings": rated.drop(columns="time"),
        "user_ratings": went[["user", "item", "rating"]],
    }
    assert load(copies).up_to(TRAIN).user_ratings.empty
    honest = load(generate.ratings(), DataOptions(**RATED))
    assert len(honest.up_to(TRAIN).user_ratings) > 0.9 * len(honest.user_ratings)


def test_a_members_earlier_opinion_is_an_input():
    members, rated, went = random_ratings()
    rng, own = np.random.default_rng(0), WHO["booker"](went)[["user", "item", "rating", "time"]]
    own["time"] -= rng.integers(50_000, 500_000, len(own))
    own["rating"] += rng.integers(-1, 2, len(own))
    data = load({"members": members, "group_ratings": rated, "user_ratings": own})
    assert len(data.known_before(TEST).user_ratings) == len(own)
    assert Recommender(epochs=0).fit(data).report["test"]["rmse"] < 1.1
