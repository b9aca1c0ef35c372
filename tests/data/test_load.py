import numpy as np
import pandas as pd
import pytest

from daga_fast import InputError
from daga_fast.data import DataOptions, Index, assemble, generate, load
from daga_fast.data.splits.holdout import rehearse
from daga_fast.storage.datasets import fingerprint

from ..support import frame, random_visits, town, write

MEMBERS = frame("group user", "g a", "g b", "g a", "h b", "h c")


def test_every_format_gives_the_same_data(tmp_path):
    tables = town()
    sources = [tables, *(write(tables, tmp_path / s, s) for s in (".csv", ".tsv", ".parquet"))]
    assert len({fingerprint(load(source)) for source in sources}) == 1


def test_ids_stay_text_and_columns_can_be_named():
    ids = ["007", "7", "NA", "12345678901234567890", "12345678901234567891", "a,b"]
    tables = {
        "members": pd.DataFrame({"group": "g", "Guest ID": ids}),
        "group_items": frame("group item", "g 1.0"),
    }
    data = load(tables, DataOptions(columns={"user": "guest_id"}))
    assert sorted(data.users.names) == sorted(ids)
    assert data.items.names.tolist() == ["1.0"]


def test_a_column_of_floats_joins_one_of_integers():
    members, own = frame("group user", "g 516.0", "g 7.0"), frame("user item", "516 x")
    data = load({"members": members, "user_items": own, "group_items": frame("group item", "g x")})
    assert data.users.names.tolist() == ["516", "7"]


def test_tables_that_do_not_join_show_ids_from_both():
    with pytest.raises(InputError, match=r"share no group id: one has 'g', 'h', the other 'G1'"):
        load({"members": MEMBERS, "group_items": frame("group item", "G1 x")})


@pytest.mark.parametrize(
    ("visits", "count"),
    [
        (frame("group item", "g x", "g x"), 2),
        (frame("group item time", "g x 1", "g x 1", "g x 2"), 2),
        (frame("group item booking", "g x A", "g x A", "g x B", "h x A"), 3),
    ],
)
def test_repeats(visits, count):
    data = load({"members": MEMBERS, "group_items": visits})
    assert data.members.sizes.tolist() == [2, 2]
    assert len(data.group_items) == count


def test_splits_by_time_hold_out_later_histories_too():
    data = load(random_visits(copied=False, timed=True))
    latest = data.group_items.groupby("split")["time"].agg(["min", "max"])
    assert data.protocol.holdout == "time"
    assert (latest["max"].to_numpy()[:-1] < latest["min"].to_numpy()[1:]).all()
    assert data.up_to(0).user_items["time"].max() < latest["min"][1]


def test_splits_by_group_unless_groups_persist():
    tables = town()
    assert load(tables).group_items.groupby("owner")["split"].nunique().max() == 1
    tables["group_items"] = pd.concat([tables["group_items"]] * 4)
    assert load(tables).protocol.holdout == "event"


def test_a_contexts_values_match_whatever_their_case():
    ratings = frame("group item rating meal", "g x 1 Lunch", "g y 2 lunch", "g z 3 tea")
    data = load({"group_ratings": ratings}, DataOptions(contexts=["meal"]))
    assert data.group_ratings["context0"].tolist() == [0, 0, 1]


def test_a_split_column_is_obeyed():
    visits = frame("group item split", "g x Train", "g y validation", "h z test")
    assert load({"members": MEMBERS, "group_items": visits}).group_items["split"].tolist() == [
        0,
        1,
        2,
    ]
    with pytest.raises(InputError, match="row 1: split 'dev'"):
        load({"members": MEMBERS, "group_items": frame("group item split", "g x dev")})


def test_ratings_follow_the_documented_permutation():
    splits = (
        load(generate.ratings(1117), DataOptions(split_seed=3)).group_ratings["split"].to_numpy()
    )
    order = np.random.default_rng(3).permutation(1117)
    assert splits[order].tolist() == [0] * 893 + [1] * 112 + [2] * 112


@pytest.mark.parametrize("timed", [False, True])
def test_copies_of_group_visits_leave_the_histories(timed):
    data = load(random_visits(copied=True, timed=timed))
    assert len(data.user_items) == 1500
    assert len(load(random_visits(copied=False, timed=timed)).user_items) == 1500


def test_a_copy_is_found_when_one_table_has_only_the_day():
    own = frame("user item time", "a x 2024-03-01", "a x 2024-02-01")
    visits = frame("group item time", "g x 2024-03-01T19:30")
    assert len(load({"members": MEMBERS, "group_items": visits, "user_items": own}).user_items) == 1


@pytest.mark.parametrize("split", ["time", "group", "event"])
def test_a_rehearsal_hides_its_visits_alone(split):
    train = load(random_visits(copied=True, timed=True), DataOptions(split=split)).up_to(0)
    rest, hidden = rehearse(train, np.random.default_rng(0))
    assert len(hidden) > 100
    assert hidden.index.intersection(rest.group_items.index).empty
    if split == "time":
        assert (
            max(rest.user_items["time"].max(), rest.group_items["time"].max())
            < hidden["time"].min()
        )
    else:
        assert len(hidden) + len(rest.group_items) == len(train.group_items)
    attended = train.members.sizes[rest.group_items["owner"]].sum()
    assert Index(rest).histories.values.real.sum() == attended + len(rest.user_items)


def test_input_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(assemble, "MAX_IDS", 100)
    with pytest.raises(InputError, match="the limit is 100"):
        load(town())


def test_sources_that_are_no_data(tmp_path):
    with pytest.raises(InputError, match="holds none of members"):
        load(tmp_path)
    with pytest.raises(InputError, match="neither a folder nor one of weeplaces"):
        load(tmp_path / "absent")
