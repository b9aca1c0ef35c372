"""Models of each person: EASE, `personal`, `personal-ratings`, item columns and made-up groups."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array

from daga_fast import Recommender
from daga_fast.data import Index, Lists
from daga_fast.evaluation import synthetic
from daga_fast.models.likeness import Likeness, Traits
from daga_fast.models.personal import spectrum
from daga_fast.models.personal.profiles import rehearsals

from .support import frame

KINDS = ["jazz", "punk", "folk"]
ITEMS = 90


def log(users=240, seed=0):
    """User u has items of kind u % 3, and two of the others. Item i is of kind i % 3."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        own = np.arange(ITEMS) % 3 == user % 3
        rows += [(user, i) for i in rng.choice(np.flatnonzero(own), 10, replace=False)]
        rows += [(user, i) for i in rng.choice(np.flatnonzero(~own), 2, replace=False)]
    return pd.DataFrame(rows, columns=["user", "item"])


def ratings(users=240):
    """Everyone rates any item, and likes those of their own kind."""
    rng = np.random.default_rng(0)
    rows = [(u, i) for u in range(users) for i in rng.choice(ITEMS, 24, replace=False)]
    table = pd.DataFrame(rows, columns=["user", "item"])
    own = table["user"] % 3 == table["item"] % 3
    return table.assign(rating=np.where(own, 4, 1) + rng.integers(2, size=len(table)))


def catalogue(count=ITEMS + 6):
    items = np.arange(count)
    tags = [f"{KINDS[i % 3]}|{'old' if i % 2 else 'new'}" for i in items]
    return pd.DataFrame({"item": items, "title": [f"T{i}" for i in items], "tags": tags})


def kinds(answer):
    return (answer["item"].astype(int) % 3).tolist()


@pytest.fixture(scope="module")
def visited():
    return Recommender().fit({"user_items": log(), "items": catalogue()})


@pytest.fixture(scope="module")
def rated():
    return Recommender().fit({"user_ratings": ratings()})


def closed_form(x, penalty):
    inverse = np.linalg.inv(x.T @ x + penalty * np.eye(x.shape[1]))
    weights = -inverse / inverse.diagonal()
    np.fill_diagonal(weights, 0)
    return x @ weights


@pytest.mark.parametrize("shape", [(30, 70), (70, 30)])
def test_ease_equals_the_closed_form(shape):
    x = (np.random.default_rng(0).random(shape) < 0.2).astype(np.float32)
    ease, histories = spectrum.Spectrum.of(csr_array(x)).filter(5.0), Lists.of_matrix(csr_array(x))
    np.testing.assert_allclose(ease.scores(histories), closed_form(x, 5.0), atol=1e-4)
    parts = ease.contributions(histories.take(np.array([3])), np.arange(shape[1]))
    np.testing.assert_allclose(parts.sum(0), closed_form(x, 5.0)[3], atol=1e-4)


def test_ease_stays_close_with_few_eigenvectors(monkeypatch):
    monkeypatch.setattr(spectrum, "_FLOATS", 1)
    monkeypatch.setattr(spectrum, "_SOLVED", 1)
    x = pd.crosstab(*log().to_numpy().T).to_numpy(np.float32)
    found = spectrum.Spectrum.of(csr_array(x))
    assert found.vectors.shape == (ITEMS, 32)
    scores = found.filter(50.0).scores(Lists.of_matrix(csr_array(x))).numpy()
    assert np.corrcoef(scores[x == 0], closed_form(x, 50.0)[x == 0])[0, 1] > 0.9


def test_ease_chooses_its_penalty_and_serves_from_every_event():
    model = Recommender("ease").fit({"user_items": log()})
    x = pd.crosstab(*log().to_numpy().T).to_numpy(float)
    new = np.flatnonzero(x[5] == 0)
    want = closed_form(x, float(model.model.penalty))[5, new]
    assert model.score([5], new)["score"].tolist() == pytest.approx(want, abs=1e-4)
    unshrunk = Recommender("ease", penalty=0.01).fit({"user_items": log()})
    assert model.report["validation"]["ndcg@20"] > unshrunk.report["validation"]["ndcg@20"]
    assert model.evaluate() == model.report


def test_each_group_gets_its_own_kind(visited, rated):
    assert (visited.name, rated.name) == ("personal", "personal-ratings")
    for model in (visited, rated):
        for kind in range(3):
            top = model.recommend([kind, kind + 3], 5, new_items_only=True)
            assert kinds(top) == [kind] * 5


def test_ease_learns_from_likes():
    model = Recommender("ease").fit({"user_ratings": ratings()})
    top = model.recommend([1], 5, new_items_only=True)
    assert kinds(top) == [1] * 5
    assert not set(top["item"].astype(int)) & set(ratings().query("user == 1")["item"])


def test_people_who_return_get_their_usual_items():
    usual = pd.DataFrame({"user": np.arange(240), "item": np.arange(240) * 7 % ITEMS})
    model = Recommender().fit({"user_items": pd.concat([log(), *[usual] * 6])})
    top = model.recommend([4], 1, explain=True)
    assert (top["item"][0], top["reason"][0]) == ("28", "4 has chosen this before.")


def test_a_low_rating_counts_against_an_item_and_its_like(rated):
    jazz = np.arange(0, 18, 3)
    fan, foe = (rated.recommend(newcomers=[dict.fromkeys(jazz, r)], k=8) for r in (5, 1))
    assert kinds(fan) == [0] * 8
    assert 0 not in kinds(foe)
    listed = set(rated.recommend([0, 1], 99)["item"].astype(int))
    assert listed == set(range(ITEMS)) - set(ratings().query("user < 2")["item"])


def test_predict_gives_ratings(rated):
    rows = pd.DataFrame({"members": ["0", "1", "0,1"], "item": 87})
    fan, foe, both = rated.predict(rows)["prediction"]
    assert fan > 3.5 > both > 2.2 > foe


def test_added_ratings_count(rated, tmp_path):
    rated.save(tmp_path)
    model = Recommender.load(tmp_path)
    own = pd.DataFrame({"user": "ann", "item": range(12), "rating": [1, 5, 1] * 4})
    model.add({"user_ratings": pd.concat([own, frame("user item rating", "3 pier 5")])})
    assert kinds(model.recommend(["ann"], 5)) == [1] * 5
    liked, disliked = model.predict(frame("members item", "ann 61", "ann 60"))["prediction"]
    assert liked > disliked + 1
    model.save(tmp_path, overwrite=True)
    pd.testing.assert_frame_equal(
        Recommender.load(tmp_path).recommend(["ann"], 5), model.recommend(["ann"], 5)
    )


def test_reasons_name_what_a_member_really_rated(rated):
    given = ratings().set_index(["user", "item"])["rating"]
    for reason in rated.recommend([0, 1, 2], 6, strategy="fair", explain=True)["reason"]:
        item, user, rating = map(int, re.findall(r"\d+", reason))
        assert reason.startswith("This is close to")
        assert given[user, item] == rating >= 4


def test_a_context_changes_the_list():
    table = ratings().assign(Time=np.tile(["morning", "evening"], 2880))
    suits = (table["item"] % 2 == 0) == (table["Time"] == "morning")
    table["rating"] += np.where(suits, 1, -1)
    model = Recommender(epochs=1).fit({"user_ratings": table}, contexts=["Time"])
    for parity, time in enumerate(["morning", "evening"]):
        top = model.recommend([0, 3], 4, context={"Time": time}, explain=True)
        assert (top["item"].astype(int) % 2 == parity).all()
        assert any(f"when Time is {time}" in reason for reason in top["reason"])


def test_a_new_item_ranks_by_what_it_is_like(visited):
    new = np.arange(ITEMS, ITEMS + 6)
    for kind in range(3):
        got = visited.score([kind], new, explain=True).nlargest(2, "score")
        assert kinds(got) == [kind, kind]
        assert all(f'the tags "{KINDS[kind]}"' in reason for reason in got["reason"])
    order = visited.recommend([0], 99, new_items_only=True)["item"].astype(int).tolist()
    assert order.index(ITEMS) < np.median([order.index(i) for i in order if i % 3])


@pytest.mark.parametrize("name", ["personal", "ease"])
def test_without_columns_a_new_item_ranks_last(name):
    model = Recommender(name).fit({"user_items": log(), "items": catalogue()[["item"]]})
    last = model.recommend([0, 1], 99)["item"].astype(int)[-6:]
    assert set(last) == set(range(ITEMS, ITEMS + 6))


def test_an_item_that_only_hidden_events_name_is_no_target():
    once = pd.DataFrame({"user": range(200), "item": np.arange(200) + 1000})
    data = Recommender("popular").fit({"user_items": pd.concat([log(), once])}).data
    for rehearsal in rehearsals(data, (0.0, 0.0), 0):
        assert 0 < data.items.names[rehearsal.targets.items].astype(int).max() < 1000


def test_numbers_tags_and_places_are_traits():
    price, north = np.arange(40), np.where(np.arange(40) % 2, 10.0, 50.0)
    columns = {"price": price, "latitude": north, "longitude": north}
    columns = {name: [str(v) for v in values] for name, values in columns.items()}
    likeness = Likeness(Traits(columns, 40), known=~np.isin(price, [1, 2, 37, 38]))
    cheap, northern = likeness.new_item_scores(
        Lists.of([[0, 3, 4, 5], [10, 16, 22, 28]])
    ).values.reshape(2, 4)
    assert min(cheap[:2]) > max(cheap[2:])
    assert min(northern[[1, 3]]) > max(northern[[0, 2]])


@pytest.mark.parametrize("name", ["personal", "personal-ratings", "ease"])
@pytest.mark.parametrize("rows", [["a x 5"], ["a x 5", "b y 1"], ["a x 3", "a y 3", "b x 3"]])
def test_next_to_no_data(name, rows):
    model = Recommender(name).fit({"user_ratings": frame("user item rating", *rows)})
    got = model.score(["a"], ["x"], newcomers=[["x"]], strategy="fair", explain=True)
    assert np.isfinite(got["score"]).all()


def test_lists_are_judged_for_each_member():
    hidden = Lists.of([[1], [2, 3], [9]])
    got = synthetic.judge_lists(np.array([[1, 2], [2, 1]]), np.array([[0, 1], [0, 2]]), hidden)
    second = 1 / np.log2(3)
    assert got == pytest.approx(
        {
            "mean": (1 + second / (1 + second) + second) / 4,
            "least_served": second / (1 + second) / 2,
            "share_with_nothing": 0.25,
            "distinct_lists": 1,
        }
    )


@torch.no_grad()
def test_made_up_groups(visited):
    index = Index(visited.data.up_to(0))
    got = synthetic.report(visited.model.refitted(index), visited.data, index)
    alike, random = got["like_minded"], got["random"]
    assert alike["average"]["mean"] > 1.5 * alike["popular"]["mean"]
    assert alike["average"]["mean"] > random["average"]["mean"]
    assert random["average"]["distinct_lists"] > 0.9 * got["groups"]


@pytest.mark.filterwarnings("ignore::daga_fast.UnknownIdWarning")
def test_nobody_known_gets_what_people_like(rated):
    top = rated.recommend(["zed"], 3, explain=True)
    assert "fallback" in top.attrs
    assert all("was liked by" in reason for reason in top["reason"])


def test_a_timed_log_is_rehearsed_by_time():
    timed = log(60).sample(frac=1, random_state=0).assign(time=np.arange(720))
    model = Recommender("personal").fit({"user_items": timed})
    assert kinds(model.recommend([0, 3], 3, new_items_only=True)) == [0] * 3
    rehearsal = next(rehearsals(model.data, (0.0, 0.0), 0))
    assert rehearsal.rest.data.group_items["time"].max() < 0.93 * 720
