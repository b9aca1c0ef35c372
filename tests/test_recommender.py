import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

from daga_fast import InputError, Recommender, UnknownIdWarning, compare

from .support import NETWORK, QUICK, frame, town


def timed_town():
    tables, rng = town(users=600), np.random.default_rng(0)
    for name in ("user_items", "group_items"):
        tables[name]["time"] = rng.integers(10**6, size=len(tables[name]))
    items = np.arange(240)
    details = {"Title": [f"Place {i}" for i in items], "city": np.where(items % 2, "Oslo", "Rome")}
    return {**tables, "items": pd.DataFrame({"item": items, **details, "capacity": items % 10})}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    Recommender("daga-plus", **QUICK).fit(timed_town(), out=path)
    return path


@pytest.fixture
def model(folder):
    return Recommender.load(folder)


def items(model, *args, **options):
    return model.recommend(*args, **options)["item"].tolist()


def test_unknown_members_are_reported_and_the_rest_served(model):
    with pytest.warns(UnknownIdWarning, match="'zed'"):
        top = model.recommend(["1", "zed"])
    assert top.attrs == {"unknown_members": ["zed"]}
    assert top["item"].tolist() == items(model, "1")
    with pytest.warns(UnknownIdWarning):
        top = model.recommend(["zed"])
    assert "fallback" in top.attrs
    assert top["score"][0] == np.bincount(model.data.group_items["item"]).max()


def test_a_known_group_equals_its_members(model):
    members = model.data.users.names[model.data.members[model.data.groups.lookup["9"]]]
    assert items(model, group=9) == items(model, members)
    with pytest.raises(InputError, match="unknown group 'nope'"):
        model.recommend(group="nope")
    with pytest.raises(InputError, match="no members"):
        model.recommend([])


def test_a_newcomer_is_served_from_a_list_of_items(model):
    top = model.recommend(["1"], 30, newcomers=[["100", "104"], ["100"]], explain=True)
    assert top.set_index("item")["evidence"]["100"]["members_with_item"] >= 2
    weights = pd.DataFrame(top.attrs["member_weights"])
    assert list(weights) == ["1", "newcomer 1", "newcomer 2"]
    assert weights.sum(axis=1).tolist() == pytest.approx([1, 1])


def test_filters_keep_the_order_and_give_all_that_remain(model):
    every = model.recommend(["1", "5"], 999)
    assert every["title"].tolist() == [f"Place {item}" for item in every["item"]]
    number = every["item"].astype(int)
    want = every["item"][(number % 2 == 1) & (number % 10 >= 6)].tolist()
    assert (
        items(model, ["1", "5"], 999, where=["city=oslo", "capacity>=6"], exclude=want[0])
        == want[1:]
    )
    assert items(model, ["1", "5"], allow=want[:3], where={"city": "Oslo"}) == want[:3]
    assert items(model, ["1", "5"], allow=[]) == []
    with pytest.raises(InputError, match="no column 'stars'"):
        model.recommend(["1"], where="stars>3")


def test_new_items_only(model):
    tables = timed_town()
    groups = tables["members"].query("user == 1")["group"]
    had = {
        *tables["user_items"].query("user == 1")["item"],
        *tables["group_items"][tables["group_items"]["group"].isin(groups)]["item"],
    }
    trained = Recommender("daga-plus", new_items_only=True, **QUICK).fit(tables)
    for got in (items(model, "1", 999, new_items_only=True), items(trained, "1", 999)):
        assert set(map(int, got)) == set(range(240)) - had
    assert trained.report["details"]["test"]["share_in_histories"] == 0
    assert (
        trained.report["test"]["recall@50"]
        > model.report["details"]["test"]["new_items"]["recall@50"]
    )


def test_recommend_draws_on_held_out_events_and_evaluate_does_not():
    tables = {
        "members": frame("group user", "g a", "h a", "i b", "j b"),
        "group_items": frame(
            "group item split", "g x train", "h x validation", "i y test", "j y test"
        ),
    }
    model = Recommender("votes").fit(tables)
    assert items(model, "b", 1) == ["y"]
    assert model.evaluate(ks=[1])["test"]["hr@1"] == 0


def test_evaluate_reproduces_the_figures_of_training(model):
    assert model.evaluate() == model.evaluate(timed_town()) == model.report


def test_evaluate_never_judges_events_that_the_model_trained_on():
    tables = town()
    model = Recommender("popular").fit(tables)
    other = model.evaluate({**tables, "group_items": tables["group_items"].query("group > 20")})
    assert any("not judged" in note for note in other["notes"])
    assert other["details"]["test"]["groups"] < 25


def test_added_events_count_once_and_survive_saving(model, tmp_path):
    export = {
        "members": frame("group user", "new ann", "new 1"),
        "group_items": frame("group item time", "new pier 2000000"),
        "user_items": frame("user item time", "ann pier 2000000", "ann 7 2000001"),
        "items": frame("item title", "pier Pier"),
    }
    first = model.add(export).recommend(["ann", "1"], 999, explain=True)
    assert first.set_index("title")["evidence"]["Pier"]["member_visits"] == 2
    model.add(export).save(tmp_path / "m")
    pd.testing.assert_frame_equal(
        Recommender.load(tmp_path / "m").recommend(["ann", "1"], 999, explain=True), first
    )


def test_requests_between_untimed_events_answer_as_after_a_reload(tmp_path):
    """Enough new items to outgrow the room of the tables that are kept by item."""
    tables = {**town(users=600), "items": timed_town()["items"]}
    model, rng = Recommender("counts", evidence_steps=30).fit(tables), np.random.default_rng(0)

    def scores(model):
        return model.recommend(["1", "5"], 999).set_index("item")["score"].sort_index()

    before = scores(model)
    for turn in range(60):
        model.add({"items": [{"item": f"new {turn}", "city": "Oslo"}]})
        for item in (f"new {rng.integers(turn + 1)}", rng.integers(240)):
            model.add({"user_items": [{"user": rng.integers(600), "item": item}]})
        model.add({"group_items": [{"group": rng.integers(50), "item": rng.integers(240)}]})
        live = scores(model)
        if turn % 20 == 19:
            model.save(tmp_path, overwrite=True)
            pd.testing.assert_series_equal(live, scores(Recommender.load(tmp_path)), atol=1e-5)
    assert (live[before.index] != before).mean() > 0.25


def test_a_removed_user_leaves_no_trace_in_the_folder(model, tmp_path):
    model.add({"user_items": frame("user item time", "secret-name 7 5")}).save(tmp_path)
    assert any(b"secret-name" in path.read_bytes() for path in tmp_path.iterdir())
    model.remove_users(["secret-name", "1"]).save(tmp_path, overwrite=True)
    assert not any(b"secret-name" in path.read_bytes() for path in tmp_path.iterdir())
    with pytest.warns(UnknownIdWarning):
        assert "fallback" in Recommender.load(tmp_path).recommend(["1"]).attrs


def test_batch_files(model, tmp_path):
    model.add({"user_items": frame("user item time", "1 =1+1 5")})
    groups = pd.DataFrame(
        {"group": ["=cmd", "ghost", "9", "x"], "members": ["1, 5", "", "", "zed"]}
    )
    for name in ("out.csv", "out.parquet"):
        counts = model.recommend_many(groups, 2, output=tmp_path / name, allow=["=1+1", "3"])
        assert counts == {"groups": 4, "failed": 1, "with_unknown_members": 1}
    rows = pd.read_parquet(tmp_path / "out.parquet")
    assert rows["group"].tolist() == ["=cmd", "=cmd", "ghost", "9", "9", "x", "x"]
    assert rows["note"][2] == "unknown group 'ghost'"
    assert rows["note"][5].startswith("fallback")
    assert "=1+1" in rows["item"].tolist()
    cells = {
        cell for row in csv.reader((tmp_path / "out.csv").read_text().splitlines()) for cell in row
    }
    assert {"'=cmd", "'=1+1"} <= cells
    assert not any(cell.startswith("=") for cell in cells)


def test_a_groups_file_of_floats_joins_whole_numbers(model):
    floats, whole = (frame("group user", f"g 1{end}", f"g 5{end}") for end in (".0", ""))
    pd.testing.assert_frame_equal(model.recommend_many(floats), model.recommend_many(whole))


def test_timed_events_join_a_model_that_had_no_times():
    model = Recommender("usual").fit(town())
    before = len(model.data.group_items)
    export = {
        "members": frame("group user", "3 ann"),
        "group_items": frame("group item time", *(f"3 pier 2024-01-0{day}" for day in "123456789")),
    }
    assert len(model.add(export).add(export).data.group_items) == before + 9
    assert items(model, group=3, k=1) == ["pier"]
    assert len(model.data.members[model.data.groups.lookup["3"]]) > 1


def test_calls_from_several_threads(model):
    rosters = [[str(i), str(i + 4)] for i in range(60)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda roster: items(model, roster), rosters))
    assert together == [items(model, roster) for roster in rosters]


@pytest.mark.parametrize(
    ("kept", "name"),
    [
        (["user_items"], "average"),
        (["group_items"], "daga-plus"),
        (["members", "group_items"], "daga-plus"),
    ],
)
def test_partial_data(kept, name):
    model = Recommender(**NETWORK).fit({table: town()[table] for table in kept})
    assert name in (model.name, *" ".join(model.report["notes"]).split())
    assert len(model.recommend(group=5)) == 10


def test_fifty_bookings_work_and_are_called_unreliable():
    tables = town(groups=30)
    model = Recommender(**QUICK).fit(
        {"members": tables["members"], "group_items": tables["group_items"][:50]}
    )
    assert any("unreliable" in note for note in model.report["notes"])
    assert len(model.recommend(group=3)) == 10


def test_the_default_serves_a_baseline_that_clearly_wins(tmp_path):
    untrained = {**NETWORK, "pretrain_epochs": 0, "epochs": 0, "evidence_steps": 0}
    model = Recommender(**untrained).fit(town(groups=1500), out=tmp_path)
    assert Recommender.load(tmp_path).name == "votes"
    assert "votes clearly beats daga-plus" in model.report["notes"][-1]


def test_the_seed_decides_and_the_callers_generator_is_left_alone():
    before = torch.get_rng_state()
    first, again, other = (
        Recommender("daga", seed=s, **NETWORK).fit(town()).report["test"] for s in (1, 1, 2)
    )
    assert first == again != other
    assert torch.get_rng_state().equal(before)


def test_compare():
    table = compare(
        town(), ["popular", "votes", "daga:layers=1"], [0, 1], settings=NETWORK
    ).set_index("model")
    assert table["ndcg@20"]["votes"] > table["ndcg@20"]["popular"]
    assert table["ndcg@20 sd"]["daga:layers=1"] > 0
