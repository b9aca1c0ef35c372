import pytest

from daga_fast import InputError, prepare
from daga_fast.data import load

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
        ({"window": "soon"}, "no duration"),
        ({"window": "1h", "where": ["item=z"]}, "no row of the log is left"),
        ({"window": "1h", "where": ["city=z"]}, "no column 'city'"),
    ],
)
def test_clear_errors(options, message):
    with pytest.raises(InputError, match=message):
        prepare(TIMED, **options)
