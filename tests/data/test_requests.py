"""Filters, groups and rows, as callers give them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from daga_fast import InputError, Recommender, UnknownIdWarning
from daga_fast.data import generate
from daga_fast.serving.rosters import read_requests

from ..support import frame

ITEMS = {
    "item": ["x", "y", "z"],
    "title": ["Alien, The", "Alien", "Heat"],
    "price": [500, 1500, None],
    "stars": ["4.0", "4,5", "5"],
    "zip": ["007", "7", "8"],
    "city": ["Rome", "Tromsø", "Oslo"],
    "genre": ["Horror|Thriller", ["Comedy", "Thriller"], "Drama, Crime"],
    "open": [True, False, True],
    "since": ["2020-01-31 12:00", "2021-06-01", ""],
    "length": pd.to_timedelta(["90min", "2h", "3h"]),
}


@pytest.fixture(scope="module")
def model():
    own = frame("user item", "1 x", "2 y", "3 z", "3 y", "4 x")
    return Recommender("votes").fit({"user_items": own, "items": pd.DataFrame(ITEMS)})


@pytest.mark.parametrize(
    ("where", "wanted"),
    [
        ("stars=4", "x"),
        ("stars>4", "yz"),
        ({"stars": [4.5, np.int64(5)]}, "yz"),
        ("price<1 000", "x"),
        ("zip=007", "x"),
        ({"city": {"TROMSØ", "oslo"}}, "yz"),
        ({"city": []}, ""),
        ("genre=thriller", "xy"),
        (["genre!=Horror|Crime"], "y"),
        ("title=Alien", "y"),
        ({"open": True}, "xz"),
        ("since<=2020-01-31", "x"),
        ("length<=2h", "xy"),
    ],
)
def test_conditions(model, where, wanted):
    assert "".join(sorted(model.recommend([1], where=where)["item"])) == wanted


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("price>=1,000", "decimal or thousands"),
        ("genre!=Horor", "'Horor'; did you mean 'horror'"),
        ("city>3", "item 'x': city 'Rome' is not a number"),
        ({"price": ">=5"}, "no condition"),
        ([5], "no condition"),
    ],
)
def test_conditions_that_are_refused(model, where, message):
    with pytest.raises(InputError, match=message):
        model.recommend([1], where=where)


def test_a_value_that_no_item_has_is_named(model):
    with pytest.warns(UnknownIdWarning, match="no item has the city 'Paris'"):
        assert model.recommend([1], where="city=Paris|Rome")["item"].tolist() == ["x"]


@pytest.mark.parametrize(
    "groups",
    [
        pd.Series([[1, 4], [2, 3]]),
        np.array([[1, 4, np.nan], [2, 3, np.nan]]),
        torch.tensor([[1, 4], [2, 3]]),
        pa.table({"group": [0, 1], "members": [[1, 4], [2, 3]]}),
        pd.DataFrame({"group": [0, 1], "members": ["[1, 4]", "2;3"]}),
        pd.DataFrame({"user": [[1.0, 4.0], [2, 3]]}).rename_axis("group"),
        [{"group": 0, "members": [1, 4]}, {"group": 1, "members": [2, 3]}],
    ],
)
def test_groups_in_any_form(model, groups):
    wanted = model.recommend_many([["1", "4"], ["2", "3"]], 2)
    pd.testing.assert_frame_equal(model.recommend_many(groups, 2), wanted)


def test_known_users_tell_an_id_from_a_list():
    asked = {"a": "1,4", "b": "1|4", "c": "auth0|4", "d": "Doe, Jo"}
    requests = read_requests(asked, {}, users={"1", "4", "auth0|4", "Doe, Jo"})
    assert [request.members for _, request in requests] == [
        ["1", "4"],
        ["1", "4"],
        ["auth0|4"],
        ["Doe, Jo"],
    ]


def test_a_column_of_the_groups_that_is_not_used_is_named(model):
    with pytest.warns(UserWarning, match="'occasion'"):
        model.recommend_many(frame("group user occasion", "g 1 lunch"))


def test_predictions_stand_at_their_rows_index():
    data = generate.ratings(rows=200, groups=20, items=10)
    model = Recommender(epochs=1).fit(data, contexts=["occasion"])
    rows = data["group_ratings"][["group", "item"]]
    shuffled = model.predict(rows.sample(frac=1, random_state=0))
    assert shuffled.sort_index()["prediction"].tolist() == pytest.approx(
        model.predict(rows)["prediction"].tolist(), abs=1e-5
    )
    with pytest.raises(InputError, match="did you mean 'occasion'"):
        model.predict(rows.assign(ocasion="lunch"))
    listed = model.predict([{"members": [1, 2], "item": 3}, {"members": "1,2", "item": 3.0}])
    assert listed["note"].tolist() == ["", ""]
    assert listed["prediction"].nunique() == 1
