"""Timed logs: evidence as of the request, replay, and events that are added live."""

import copy
import multiprocessing
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from daga_fast import InputError, Recommender
from daga_fast.data import generate, load
from daga_fast.data.additions import columns_of
from daga_fast.data.cases import cases_of
from daga_fast.data.replay import Replay, with_clock
from daga_fast.evaluation.ranks import from_all_scores
from daga_fast.models import build
from daga_fast.models.counts import ranker
from daga_fast.models.counts.settings import CountsSettings
from daga_fast.models.scores import ShortlistScores

from .support import frame, town

LOG = generate.timed_log(users=160, items=200, outings=4000, days=70)
CUT = pd.Timestamp("2024-03-01")
SEARCH = CountsSettings(related_items=32).search
VISITS = ("user_items", "group_items")


def part(wanted):
    return {**LOG, **{name: LOG[name][wanted(LOG[name]["time"])] for name in VISITS}}


@pytest.fixture(scope="module")
def trained():
    return Recommender("counts", evidence_steps=120).fit(part(lambda time: time < CUT))


@pytest.fixture
def model(trained):
    return copy.deepcopy(trained)


def scores(model, members, **request):
    return model.recommend(members, 999, **request).set_index("item")["score"].sort_index()


def test_replay_reports_live_and_day_old_beside_the_baselines(trained):
    live, details = trained.report["test"]["ndcg@20"], trained.report["details"]["test"]
    assert details["protocol"] == "replay"
    assert details["cases"] == (trained.data.group_items["split"] == 2).sum()
    assert set(details["baselines"]) == set(details["day_old"]["baselines"])
    assert set(details["baselines"]) == {"popular", "votes", "recent"}
    assert live > 1.2 * max(metrics["ndcg@20"] for metrics in details["baselines"].values())
    assert live > details["day_old"]["ndcg@20"]


@pytest.mark.parametrize("seed", range(4))
def test_changing_later_events_changes_no_earlier_request(seed):
    rng, data = np.random.default_rng(seed), with_clock(load(LOG))
    visits = columns_of(data.group_items.sort_values("time").iloc[-120::4])
    groups, _ = cases_of(data, visits, each_visit=True)
    moment = rng.choice(groups.times[5:-5])

    def scrambled(table):
        later = table["time"] >= moment
        other = rng.integers(len(data.items), size=len(table)).astype(np.int32)
        return table.assign(item=table["item"].mask(later, other))

    def answers(log):
        counted = [
            index.graph.count(groups.take(rows), SEARCH, situated=True)
            for index, rows in Replay(log).states(groups.times)
        ]
        names = "items", "counts"
        return [[np.asarray(getattr(one, name)) for name in names] for one in counted]

    changed = replace(data, **{name: scrambled(getattr(data, name)) for name in VISITS})
    same = [
        all(map(np.array_equal, before, after))
        for before, after in zip(answers(data), answers(changed), strict=True)
    ]
    assert all(np.array(same)[groups.times <= moment])
    assert not all(same)


def test_noise_with_times_gives_nothing_away():
    rng = np.random.default_rng(0)
    noise = {name: LOG[name].assign(item=rng.integers(200, size=len(LOG[name]))) for name in VISITS}
    fitted = Recommender("counts", evidence_steps=60).fit({**LOG, **noise}, held_out=[0.05, 0.4])
    assert fitted.report["test"]["recall@20"] == pytest.approx(0.1, abs=0.06)


def test_events_added_one_by_one_answer_as_they_do_after_a_reload(model, tmp_path):
    before, later = scores(model, [3, 11]), part(lambda time: time >= CUT)
    model.add({"members": LOG["members"]})
    for name in VISITS:
        for row in later[name].sample(frac=1, random_state=0)[:80].to_dict("records"):
            model.add({name: [row]})
    model.save(tmp_path)
    request = {"time": "2024-03-12T18:00", "near": (40.7, -74.0)}
    for asked in ({}, request):
        pd.testing.assert_series_equal(
            scores(model, [3, 11], **asked),
            scores(Recommender.load(tmp_path), [3, 11], **asked),
            atol=1e-3,
        )
    assert not np.allclose(scores(model, [3, 11]), before, atol=0.01)


def test_a_request_for_a_past_time_knows_nothing_later(model):
    before = scores(model, [3, 11], time=CUT)
    model.add(part(lambda time: time >= CUT))
    pd.testing.assert_series_equal(scores(model, [3, 11], time=CUT), before, atol=1e-3)


def test_a_new_user_and_item_show_in_the_next_answer(model):
    place = frame("item latitude longitude", "pier 40.7 -74.0")
    rows = [f"zoe pier 2024-03-0{day}T12:00" for day in (1, 2, 3)]
    model.add({"items": place, "user_items": frame("user item time", *rows)})
    top = model.recommend(["zoe"], 20, time="2024-03-04T12:00", explain=True).set_index("item")
    assert top["evidence"]["pier"]["member_visits"] == 3


def test_near_brings_close_places(trained):
    places = LOG["items"].set_index(LOG["items"]["item"].astype(str))[["latitude", "longitude"]]

    def spread(here, **request):
        top = trained.recommend([3], 10, **request)["item"]
        return np.median(np.hypot(*(places.loc[top] - here).to_numpy().T))

    for item in ("5", "46", "87"):
        here = places.loc[item].to_numpy()
        assert spread(here, near=here) < min(0.01, spread(here) / 2)


@pytest.fixture(scope="module")
def wide():
    """A catalogue far larger than a request's candidates."""
    log = generate.timed_log(users=300, items=9000, outings=3000, days=70)
    return Recommender("counts", evidence_steps=40).fit(log, held_out=[0.05, 0.05])


@pytest.mark.parametrize(
    "request_",
    [
        {},
        {"near": (40.7, -74.0)},
        {"new_items_only": True, "exclude": range(0, 9000, 2)},
        {"newcomers": [range(8990, 9000)]},
        {"k": 2000},
        {"allow": range(8950, 9000)},
    ],
    ids=lambda request_: ", ".join(request_),
)
def test_a_shortlist_gives_the_whole_catalogues_answer(wide, request_, monkeypatch):
    made = []
    monkeypatch.setattr(
        ranker, "ShortlistScores", lambda *fields: made.append(ShortlistScores(*fields)) or made[-1]
    )
    short = wide.recommend(["1", "2"], **request_)
    needs_the_rest = not request_.keys().isdisjoint(["k", "allow"])
    assert ["whole" in vars(scores) for scores in made] == [needs_the_rest]
    monkeypatch.setattr(ranker, "_SHORTLIST_SHARE", 10**9)
    pd.testing.assert_frame_equal(short, wide.recommend(["1", "2"], **request_), check_exact=True)


@pytest.mark.parametrize("only_new", [False, True])
@pytest.mark.parametrize("name", ["popular", "votes", "usual", "recent"])
def test_a_baselines_ranks_are_those_of_its_scores(name, only_new):
    data = with_clock(load(LOG))
    model, visits = build(name, data, {}), columns_of(data.group_items.iloc[::5])
    groups, answers = cases_of(data, visits, each_visit=True)
    replay = Replay(data)
    for index, rows in replay.states(groups.times // 1e6 * 1e6):
        some, items = groups.take(rows), answers.items[rows]
        dense = model.scores(index, some).dense(slice(0, len(rows))).numpy()
        if only_new:
            dense[(seen := index.seen(some)).owners(), seen.items] = -np.inf
        own = dense[np.arange(len(rows)), items][:, None]
        found = from_all_scores(model, index, some, items, negatives=None, only_new=only_new)
        np.testing.assert_equal(tuple(found), ((dense > own).sum(1), (dense == own).sum(1)))
        visited = np.bincount(index.data.group_items["item"], minlength=index.items)
        np.testing.assert_equal(index.graph.items_by_visits(), np.bincount(visited))


def test_every_spelling_of_a_time_is_one_request(trained):
    moment = pd.Timestamp("2024-03-02T18:00Z")
    spellings = moment, moment.to_pydatetime(), moment.timestamp(), "2024-03-02T13:00-05:00"
    first, *others = (scores(trained, [3], time=time) for time in spellings)
    assert all(map(first.equals, others))
    assert not first.equals(scores(trained, [3], time="2024-03-02T06:00Z"))


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"time": "soon"}, "soon"),
        ({"time": 7}, "dates"),
        ({"near": (95, 0)}, "latitude"),
        ({"near": "40.7"}, "latitude"),
        ({"context": {"mood": "calm"}}, "mood"),
    ],
)
def test_a_bad_situation_is_named(trained, request_, cause):
    with pytest.raises(InputError, match=cause):
        trained.recommend([3], **request_)


@pytest.mark.parametrize("request_", [{"time": "2024-03-01"}, {"near": (40.7, -74)}])
def test_an_untimed_model_refuses_what_it_cannot_use(request_):
    with pytest.raises(InputError, match="cannot use"):
        Recommender("votes").fit(town()).recommend([3], **request_)


def test_evaluate_judges_every_visit_that_is_newer_than_the_model(trained):
    later = part(lambda time: time >= CUT)
    newest = trained.data.group_items["time"].max()
    for export in (later, LOG):
        result = trained.evaluate(export)
        assert result["details"]["test"]["cases"] == len(later["group_items"])
        assert result["test"]["ndcg@20"] > 0.7 * trained.report["test"]["ndcg@20"]
    assert trained.data.group_items["time"].max() == newest


def test_a_failed_add_changes_nothing(model):
    rows = {
        "user_items": frame("user item time", "zoe pier 2024-03-02"),
        "group_items": frame("group item time", "nobody pier 2024-03-02"),
    }
    with pytest.raises(InputError, match="no members"):
        model.add(rows)
    assert "zoe" not in model.data.users.lookup


@pytest.mark.parametrize("timed", [False, True])
def test_contexts_of_visits_steer_the_answer(timed):
    rng, groups = np.random.default_rng(0), 900
    meal = rng.integers(2, size=groups)
    visits = pd.DataFrame(
        {"group": range(groups), "item": 20 * meal + rng.integers(20, size=groups)}
    )
    visits["meal"] = np.array(["lunch", "dinner"])[meal]
    if timed:
        visits["time"] = np.arange(groups)
    members = pd.DataFrame({"group": np.repeat(range(groups), 2)})
    members["user"] = rng.integers(150, size=len(members))
    model = Recommender("counts", evidence_steps=150).fit(
        {"members": members, "group_items": visits}, contexts=["meal"]
    )
    for value, first in (("lunch", 0), ("dinner", 20)):
        top = model.recommend([1, 2], context={"meal": value})["item"].astype(int)
        assert top.between(first, first + 19).all()
    assert model.report["test"]["recall@20"] > 0.9


def test_the_default_keeps_no_network_that_does_not_help(tmp_path, monkeypatch):
    monkeypatch.setattr("daga_fast.models.blend._CHEAP_WORK", 0)
    monkeypatch.setattr("daga_fast.models.blend._TRIAL_WORK", 240 * 8)
    model = Recommender(evidence_steps=200, width=16).fit(town(bookings=True), out=tmp_path)
    assert {record["phase"] for record in model.history} == {
        *("evidence", "trial of pre-training", "trial of primary", "trial")
    }
    loaded = Recommender.load(tmp_path)
    assert not any("daga" in name for name in loaded.model.state_dict())
    assert scores(loaded, [3]).equals(scores(model, [3]))


def test_a_given_schedule_is_obeyed():
    model = Recommender(evidence_steps=20, width=16, pretrain_epochs=3, epochs=2).fit(town())
    phases = [record["phase"] for record in model.history]
    assert (phases.count("pre-training"), phases.count("primary")) == (3, 2)


def test_a_model_lives_in_a_program(model):
    model.add({"user_items": frame("user item time", "zoe 7 2024-03-02")})
    wanted = scores(model, ["zoe", 3])
    pd.testing.assert_series_equal(scores(pickle.loads(pickle.dumps(model)), ["zoe", 3]), wanted)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: model.recommend_many([[i, i + 1] for i in range(150)])
    )
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def test_a_filter_sees_items_and_details_that_were_added(model):
    assert len(model.recommend([3], 999, where="latitude>0")) == 200
    model.add({"user_items": frame("user item time", "3 pier 2024-03-02")})
    assert len(model.recommend([3], 999, where="latitude>0")) == 200
    model.add({"items": frame("item latitude longitude", "pier 40.7 -74")})
    assert len(model.recommend([3], 999, where="latitude>0")) == 201
