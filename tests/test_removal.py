import pickle

import pandas as pd
import pytest

import daga_fast
from daga_fast import InputError, Recommender
from daga_fast.cli import main
from daga_fast.storage import folder
from daga_fast.training import trainer

from .club import club, holds
from .support import NETWORK, frame, write

pytestmark = pytest.mark.filterwarnings("ignore::daga_fast.UnknownIdWarning")
SECRET = "ada-lovelace"  # too long to stand in a checksum by chance


def secretly(tables):
    return {name: table.replace("ada", SECRET) for name, table in tables.items()}


def booked(*guests):
    log = pd.DataFrame({"user": guests, "item": ["clinic", "bar", "gym"], "time": [1, 2, 3]})
    return daga_fast.prepare(log.assign(booking=["b1", "b2", "b3"]), guest_separator=";").tables


def visits(model):
    return len(model.data.group_items), len(model.data.user_items)


@pytest.mark.parametrize(
    ("group", "user", "erased"),
    [
        ("Ada+ben+cy", "ada", True),
        ("adasparty", "ada", True),
        ("d41d8cd98f00b204e9800998ecf8427e", "ada", True),
        ("1b4e28ba2fa14d2f883f0016d3cca427", "ada", False),  # a random UUID
        ("u0017_u0020", "17", True),
        ("170", "17", False),
        ("al_ben", "al", True),
        ("sales", "al", False),
    ],
)
def test_a_group_id_goes_if_it_gives_the_user_away(group, user, erased):
    tables = {name: table.replace("ada", user) for name, table in club(group).items()}
    data = Recommender("votes").fit(tables).remove_users([user]).data
    assert set(data.groups.lookup) == ({"duo"} if erased else {"duo", group})
    assert len(data.group_items) == 8  # the others did go


def test_hashes_of_their_groups_and_bookings_go(tmp_path):
    tables = booked("ada;ben", "ada;ben;cy", "ben;cy")
    model = Recommender("votes").fit(tables).remove_users(["ada"])
    model.save(tmp_path)
    left = {row.item: holds(tmp_path, row.group) for row in tables["group_items"].itertuples()}
    assert left == {"clinic": False, "bar": False, "gym": True}
    kept = model.data.group_items.query("booking != 0")
    assert model.data.items.names[kept["item"]].tolist() == ["gym"]


def test_an_old_group_does_not_answer_for_those_who_remain(tmp_path):
    Recommender("usual").fit(club("a-trio")).remove_users(["ada"]).save(tmp_path)
    model = Recommender.load(tmp_path)
    assert model.recommend(["ben", "cy"], 1)["item"].tolist() == ["y"]
    assert model.recommend(group="a-trio", k=1)["item"].tolist() == ["x"]


@pytest.mark.parametrize("trio", ["trio", "ada+ben+cy"])
def test_an_overlapping_export_adds_nothing(tmp_path, trio):
    Recommender("votes").fit(club(trio, timed=True)).remove_users(["ada"]).save(tmp_path)
    model = Recommender.load(tmp_path)
    before = visits(model)
    model.add(club(trio, timed=True))
    assert "ada" not in model.data.users.lookup
    assert "ada+ben+cy" not in model.data.groups.lookup
    assert visits(model) == before


def test_an_export_that_was_cleaned_of_them_adds_nothing():
    model = Recommender("votes").fit(booked("ada;ben", "ada;ben;cy", "ben;cy"))
    before = visits(model.remove_users(["ada"]))
    assert visits(model.add(booked("ben", "ben;cy", "ben;cy"))) == before


def test_retraining_leaves_them_out_until_they_are_readmitted(tmp_path):
    out, tables = tmp_path / "model", secretly(club())
    Recommender("votes").fit(tables, out=out)
    for _ in range(2):
        assert main(["update", str(out), "--remove-user", SECRET]) == 0
    assert SECRET not in Recommender("votes").fit(tables, out=out, overwrite=True).data.users.lookup
    elsewhere = Recommender("votes").fit(tables).remove_users(["dee"])
    for _ in range(2):
        elsewhere.save(out, overwrite=True)
        assert not holds(out, SECRET)
    back = write({"user_items": frame("user item", f"{SECRET} v", "dee v")}, tmp_path / "back")
    assert main(["update", str(out), "--readmit-user", "cy"]) == 2
    assert main(["update", str(out), "--readmit-user", SECRET, "--add", str(back)]) == 0
    data = Recommender.load(out).data
    assert "dee" not in data.users.lookup
    assert (data.user_items["owner"] == data.users.lookup[SECRET]).sum() == 1


def test_a_removal_during_a_retraining_holds(tmp_path, monkeypatch):
    tables, original = secretly(club()), trainer.Trainer.run
    Recommender("votes").fit(tables, out=tmp_path)

    def meanwhile(*args):
        history = original(*args)
        assert list(tmp_path.glob("checkpoint*"))
        assert main(["update", str(tmp_path), "--remove-user", SECRET]) == 0
        assert not list(tmp_path.glob("checkpoint*"))
        return history

    monkeypatch.setattr(trainer.Trainer, "run", meanwhile)
    Recommender("daga", **NETWORK).fit(tables, out=tmp_path, overwrite=True)
    assert Recommender.load(tmp_path).name == "daga"
    assert not holds(tmp_path, SECRET)


def test_a_stale_model_does_not_bring_them_back(tmp_path):
    stale = Recommender("votes").fit(secretly(club()), out=tmp_path)
    assert main(["update", str(tmp_path), "--remove-user", SECRET]) == 0
    with pytest.raises(InputError, match="has changed since"):
        stale.save(tmp_path, overwrite=True)
    assert not holds(tmp_path, SECRET)


def test_the_next_reader_clears_up_after_a_killed_removal(tmp_path, monkeypatch):
    model = Recommender("votes").fit(secretly(club()), out=tmp_path)

    def killed(path):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(folder, "end_run", killed)
        with pytest.raises(KeyboardInterrupt):
            model.remove_users([SECRET]).save(tmp_path, overwrite=True)
    assert holds(tmp_path, SECRET)
    assert SECRET not in Recommender.load(tmp_path).data.users.lookup
    assert not holds(tmp_path, SECRET)


def test_a_pickled_model_holds_no_removed_user():
    own = pd.DataFrame({"user": ["secret-name", "ben", "cy"] * 2, "item": list("xyzzxy")})
    model = Recommender("votes").fit({"user_items": own})
    assert b"secret-name" in pickle.dumps(model)
    assert b"secret-name" not in pickle.dumps(model.remove_users(["secret-name"]))
