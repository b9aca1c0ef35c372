import numpy as np
import pandas as pd
import pytest

from daga_fast import InputError
from daga_fast.data import DataOptions, generate, load
from daga_fast.data.splits.rehearsal import Rehearsal

from ..support import frame, random_visits, town

MEMBERS = frame("group user", "g a", "g b", "g a", "h b", "h c")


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


@pytest.mark.parametrize("split", ["group", "event"])
def test_a_rehearsal_hides_visits_as_the_split_did(split):
    train = load(random_visits(copied=True, timed=False), DataOptions(split=split)).up_to(0)
    hidden = pd.Series(Rehearsal(train).hidden(np.random.default_rng(0)))
    assert hidden.mean() == pytest.approx(0.11, abs=0.03)
    by_group = hidden.groupby(train.group_items["owner"].to_numpy())
    whole = by_group.transform("all")[hidden].mean()
    assert whole > 0.8 if split == "group" else whole < 0.5


def test_users_alone_keep_a_history_however_few_their_visits():
    own = pd.DataFrame({"user": np.repeat(range(100), 2), "item": range(200)})
    assert load({"user_items": own}).protocol.holdout == "event"
