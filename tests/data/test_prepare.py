import datetime

import numpy as np
import pandas as pd
import pytest

from daga_fast import InputError, prepare
from daga_fast.data import load, visits

from ..support import frame


def rosters(prepared):
    return sorted(prepared.tables["members"].groupby("group")["user"].agg("".join))


def test_bookings_with_guest_lists_filters_and_placeholders():
    log = frame(
        "ref guests item status",
        "1 a;b x ok",
        "2 b;a;Guest y ok",
        "3 a;c x Cancelled",
        "4 c;guest x ok",
        "4 c x ok",
    )
    prepared = prepare(
        log,
        columns={"booking": "ref", "user": "guests"},
        where=["status!=cancelled"],
        guest_separator=";",
        ignore_users=["guest"],
    )
    assert rosters(prepared) == ["ab", "c"]  # c alone, so that the tables join
    assert prepared.report == {
        "rows": 5,
        "dropped": {"not status!=cancelled": 1, "placeholder guests": 2, "repeats": 1},
        "groups": 1,
        "group_visits": 2,
        "solo_visits": 1,
        "group_sizes": {"2": 1},
    }
    assert len(load(prepared.tables).group_items) == 2


TIMED = frame(
    "user item time",
    "a x 2024-01-01T10:00",
    "b x 2024-01-01T10:20",
    "c x 2024-01-01T10:40",
    "d x 2024-01-01T10:50",
    "e x 2024-01-01T11:00",
    "f y 2024-01-01T10:00",
)


def test_windows_do_not_chain():
    assert rosters(prepare(TIMED, window="30min")) == ["ab", "cde", "f"]


def test_plain_numbers_need_a_window_in_their_own_unit():
    days = frame("user_id ItemID date", "a x 45304.40", "b x 45304.41", "c x 45305.00")
    assert "ab" in rosters(prepare(days, window="0.02"))
    with pytest.raises(InputError, match="plain numbers"):
        prepare(days, window="30min")


def test_among_friends():
    friends = frame("user friend", "e c", "a d")
    prepared = prepare(TIMED, window="30min", friends=friends)
    assert rosters(prepared) == ["a", "ce"]
    assert prepared.tables["user_items"]["user"].tolist() == ["a", "b", "d", "f"]


def test_a_log_with_no_groups_keeps_the_histories():
    assert list(prepare(TIMED, window="1min").tables) == ["user_items"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "booking column, or a time column and --window"),
        ({"window": "30"}, "needs a unit"),
        ({"window": "1:30"}, "no duration"),
        ({"window": True}, "no duration"),
        ({"window": "1h", "contexts": ["meal"]}, "no column 'meal'"),
        ({"window": "1h", "columns": {"usr": "user"}}, "'usr' is none of the columns"),
        ({"window": "soon"}, "no duration"),
        ({"window": "1h", "where": ["item=z"]}, "no row of the log is left"),
        ({"window": "1h", "where": ["city=z"]}, "no column 'city'"),
    ],
)
def test_clear_errors(options, message):
    with pytest.raises(InputError, match=message):
        prepare(TIMED, **options)


@pytest.mark.parametrize(
    "window", [datetime.timedelta(minutes=30), np.timedelta64(30, "m"), "0,5h"]
)
def test_a_window_is_the_duration_that_it_looks_like(window):
    assert rosters(prepare(TIMED, window=window)) == ["ab", "cde", "f"]


@pytest.mark.parametrize("date", ["9999-12-31", "0001-01-01", "0000-00-00", "1970-01-01"])
def test_a_placeholder_date_joins_nobody(date):
    log = frame("user item time", "a x 2024-03-01", "b x 2024-03-01", f"c x {date}", f"d x {date}")
    prepared = prepare(log, window="30min")
    assert rosters(prepared) == ["ab"]
    assert prepared.report["dropped"] == {"placeholder dates": 2}


@pytest.mark.parametrize("none", ["N/A", "-", "none", "#N/A", "0", "-1", "Walk-in"])
def test_a_placeholder_booking_joins_nobody(none):
    log = frame("user item booking", "a x 1001", "b x 1001.0", f"c x {none}", f"d x {none}")
    assert prepare(log).report["group_sizes"] == {"2": 1}


def test_a_booking_is_a_placeholder_by_its_use():
    counted = frame("user item booking", "a x 0", "b x 0", "c x 1", "d x 1")
    assert rosters(prepare(counted)) == ["ab", "cd"]
    desk = [f"u{day} x DESK 2024-01-{day}" for day in range(10, 22)]
    log = frame("user item booking date", "a x 1 2024-01-01", "b x 1 2024-01-01", *desk)
    report = prepare(log).report
    assert report["group_sizes"] == {"2": 1}
    assert "'DESK'" in report["notes"][0]


def test_lists_of_guests_contexts_and_coordinates_are_carried():
    log = pd.DataFrame(
        {
            "user": [["a", "b"], ["a"], ["b"]],
            "item": "x",
            "date": ["2024-01-01", "2024-01-02", "2024-01-03"],
            "Time": ["Weekday", "NA", "Weekend"],
            "lat": [59.9, 0, 60],
            "lon": [10.7, 0, 10.8],
        }
    )
    tables = prepare(log, contexts=["Time"]).tables
    assert tables["items"].to_numpy().tolist() == [["x", 59.9, 10.7]]
    assert tables["group_items"]["Time"].tolist() == ["Weekday"]
    assert tables["user_items"]["Time"].tolist() == ["", "Weekend"]
    assert tables["user_items"]["timestamp"].dt.day.tolist() == [2, 3]


def test_friends_are_linked_the_same_in_chunks_of_any_size(monkeypatch):
    rng = np.random.default_rng(0)
    visit, user = np.divmod(rng.choice(20 * 50, 400, replace=False), 50)
    people, friends = rng.integers(50, size=(2, 120))
    known = np.zeros((50, 50), bool)
    known[people, friends] = known[friends, people] = True
    linked = (known[user][:, user] & (visit[:, None] == visit)) | np.eye(400, dtype=bool)
    for _ in range(6):
        linked = linked.astype(np.float32) @ linked > 0
    for pairs in (7, 10**6):
        monkeypatch.setattr(visits, "_PAIRS", pairs)
        found = visits.among_friends(visit, user, people, friends)
        np.testing.assert_equal(found[:, None] == found, linked)


@pytest.mark.parametrize("exists", [False, True])
def test_a_folder_gets_all_tables_or_none(tmp_path, exists):
    prepared, out = prepare(TIMED, window="30min"), tmp_path / "data"
    if exists:
        out.mkdir()
    whole = dict(prepared.tables)
    prepared.tables["eligible"] = pd.DataFrame({"item": [object()]})  # fails after the others
    with pytest.raises(ValueError, match="Could not convert"):
        prepared.write(out)
    assert list(tmp_path.rglob("*")) == ([out] if exists else [])
    prepared.tables = whole
    prepared.write(out)
    assert sorted(path.stem for path in out.iterdir()) == sorted(whole)
