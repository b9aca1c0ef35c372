"""What a folder's readers and writers make of the events that a server has stored."""

import shutil
from contextlib import closing

import pytest
import torch

from daga_fast import InputError, Recommender
from daga_fast.cli import main
from daga_fast.data import generate
from daga_fast.server.keeper import Keeper
from daga_fast.storage import events
from daga_fast.training import trainer

from .club import club, holds
from .support import NETWORK, RATED, frame


def post(folder, *requests):
    with closing(Keeper(folder, torch.device("cpu"))) as keeper:
        receipts = keeper.take(list(requests))
    assert not any(isinstance(receipt, InputError) for receipt in receipts), receipts
    return keeper.served.model


def visit(item, user="dee", **more):
    return {"user_items": [{"user": user, "item": item, **more}]}


def visited(folder, user="dee"):
    data = Recommender.load(folder).data
    rows = data.user_items[data.user_items["owner"] == data.users.lookup[user]]
    return "".join(sorted(data.items.names[rows["item"]]))


def retrain(folder, tables):
    return Recommender("votes").fit(tables, out=folder, overwrite=True)


def test_a_load_gives_the_answers_of_the_server_that_took_the_events(tmp_path):
    Recommender("counts", evidence_steps=20).fit(club(timed=True), out=tmp_path)
    served = post(
        tmp_path,
        {"members": [{"group": 5, "members": ["ben", "eve"]}], "items": [{"item": "v", "a": 1}]},
        {"group_items": [{"group_id": "5.0", "item": "v", "timestamp": 20}]},
        {"items": [{"item": "v", "title": "Vault"}]},
        *(visit("w", "eve", time=time) for time in (21, 21.5, 21)),
    )
    asked = {"members": ["ben", "eve"], "k": 5}
    want, got = (model.recommend(**asked) for model in (served, Recommender.load(tmp_path)))
    assert got[["item", "title"]].equals(want[["item", "title"]])
    assert got["score"].tolist() == pytest.approx(want["score"].tolist(), abs=1e-4)
    assert visited(tmp_path, "eve") == "ww"


def test_a_load_takes_the_same_rows_for_copies_as_the_server_did(tmp_path):
    retrain(tmp_path, club(timed=True))
    served = post(
        tmp_path,
        visit("v", "cy", time=19),
        {"group_items": [{"group": "duo", "item": "w", "time": 20}]},
        visit("w", "cy", time=20),
    )
    assert len(Recommender.load(tmp_path).data.user_items) == len(served.data.user_items)
    assert visited(tmp_path, "cy") == "v"


def test_ratings_are_stored_and_count_once_after_retraining(tmp_path):
    tables = generate.ratings(300)
    Recommender(epochs=1).fit(tables, out=tmp_path, **RATED)
    row = {"user": "eve", "item": 3, "rating": 4, "food": 5, "occasion": "lunch"}
    post(tmp_path, {"user_ratings": [row]})
    tables["user_ratings"] = [*tables["user_ratings"].to_dict("records"), row]
    for _ in range(2):
        data = Recommender.load(tmp_path).data
        hers = data.user_ratings[data.user_ratings["owner"] == data.users.lookup["eve"]]
        assert hers[["rating", "criterion0"]].to_numpy().tolist() == [[4, 5]]
        Recommender(epochs=1).fit(tables, out=tmp_path, overwrite=True, **RATED)


def test_an_update_takes_each_event_in_once(tmp_path):
    retrain(tmp_path, club())
    post(tmp_path, visit("a"), visit("a"))
    model = Recommender.load(tmp_path)
    post(tmp_path, visit("b"))
    for _ in range(2):
        model.save(tmp_path, overwrite=True)
        assert visited(tmp_path) == "aabz"
    assert main(["update", str(tmp_path), "--remove-user", "ada"]) == 0
    assert visited(tmp_path) == "aabz"


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("exported", [0, 1, 3])
def test_retraining_counts_an_event_once_whether_or_not_the_export_has_it(
    tmp_path, timed, exported
):
    new = frame("user item time", "dee z 20", "dee z 21", "dee a 22")
    new = new.astype({"time": int}) if timed else new.drop(columns="time")
    tables = club(timed=timed)
    retrain(tmp_path, tables)
    post(tmp_path, *({"user_items": [row]} for row in new.to_dict("records")))
    own = tables["user_items"].to_dict("records") + new[:exported].to_dict("records")
    for _ in range(2):
        retrain(tmp_path, {**tables, "user_items": own})
        assert visited(tmp_path) == "azzz"


def test_retraining_keeps_an_event_of_a_group_that_the_export_lacks(tmp_path):
    retrain(tmp_path, club())
    post(tmp_path, {"group_items": [{"group": "duo", "item": "v"}]})
    data = retrain(tmp_path, {name: rows[:3] for name, rows in club().items()}).data
    assert data.users.names[data.members[data.groups.lookup["duo"]]].tolist() == ["ben", "cy"]
    assert data.items.lookup["v"] in data.group_items["item"].tolist()


def test_events_that_arrive_during_a_stopped_run_do_not_keep_it_from_resuming(
    tmp_path, monkeypatch
):
    retrain(tmp_path, club())
    post(tmp_path, visit("a"))
    original = trainer.Trainer.run

    def stopped(*args):
        original(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trainer.Trainer, "run", stopped)
        with pytest.raises(KeyboardInterrupt):
            Recommender("daga", **NETWORK).fit(club(), out=tmp_path, overwrite=True)
    post(tmp_path, visit("b"))
    Recommender("daga", **NETWORK).fit(club(), out=tmp_path, resume=True)
    assert (Recommender.load(tmp_path).name, visited(tmp_path)) == ("daga", "abz")


def test_a_model_that_is_copied_over_the_folder_gets_all_events(tmp_path):
    for name in ("served", "new"):
        retrain(tmp_path / name, club())
    post(tmp_path / "served", visit("a"))
    retrain(tmp_path / "served", club())
    shutil.copytree(tmp_path / "new", tmp_path / "served", dirs_exist_ok=True)
    assert visited(tmp_path / "served") == "az"


def test_data_that_the_events_do_not_fit_is_refused_and_nothing_is_lost(tmp_path):
    retrain(tmp_path, club())
    post(tmp_path, visit("a"))
    with pytest.raises(InputError, match=r"events\.sqlite do not fit"):
        retrain(tmp_path, club(timed=True))
    assert visited(tmp_path) == "az"


def test_a_removal_takes_their_groups_bookings_out_of_the_store(tmp_path):
    retrain(tmp_path, club(timed=True))
    rows = [{"group": g, "item": "v", "time": 20, "booking": f"for-{g}"} for g in ("trio", "duo")]
    post(tmp_path, {"group_items": rows})
    assert main(["update", str(tmp_path), "--remove-user", "ada"]) == 0
    assert (holds(tmp_path, "for-trio"), holds(tmp_path, "for-duo")) == (False, True)
    assert len(retrain(tmp_path, club(timed=True)).data.group_items) == 10


def test_an_event_that_could_not_be_stored_is_not_served(tmp_path, monkeypatch):
    def full(*_):
        raise OSError("database or disk is full")

    retrain(tmp_path, club())
    monkeypatch.setattr(events.EventStore, "append", full)
    with closing(Keeper(tmp_path, torch.device("cpu"))) as keeper:
        with pytest.raises(OSError, match="full"):
            keeper.take([visit("a")])
        keeper.refresh()
        assert "a" not in keeper.served.model.data.items.lookup


def test_two_servers_of_one_folder_see_each_others_events(tmp_path):
    retrain(tmp_path, club())
    with closing(Keeper(tmp_path, torch.device("cpu"))) as keeper:
        post(tmp_path, visit("a"))
        keeper.take([visit("b")])
        assert set(keeper.served.model.recommend(["dee"], 3)["item"]) == set("abz")
    assert visited(tmp_path) == "abz"


def test_the_store_is_read_in_a_folder_that_cannot_be_written(tmp_path, monkeypatch):
    retrain(tmp_path, club())
    post(tmp_path, visit("a"))
    monkeypatch.setattr(events.os, "access", lambda *_: False)  # modes do not bind root
    before = tmp_path.stat().st_mtime_ns
    assert visited(tmp_path) == "az"
    assert tmp_path.stat().st_mtime_ns == before
