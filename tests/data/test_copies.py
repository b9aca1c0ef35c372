"""Whatever the recording habit, no copy of a held-out event is trusted, and honest rows are."""

import numpy as np
import pandas as pd
import pytest

from daga_fast.data import DataOptions, generate, load
from daga_fast.data.protocol import ADDED, TEST, TRAIN, VALIDATION
from daga_fast.data.splits.choosing import for_choosing
from daga_fast.data.splits.pairs import attendance, pairs_of
from daga_fast.data.splits.rehearsal import Rehearsal
from daga_fast.data.splits.visits import copies_among

from ..support import frame, random_visits

START, DAY = pd.Timestamp("2024-01-01"), pd.Timedelta(days=1)
MEMBERS = frame("group user", "g a", "g b", "h b", "h c")
WHO = {
    "all": lambda went: went,
    "booker": lambda went: went.drop_duplicates("visit"),
    "some": lambda went: went.sample(frac=0.5, random_state=0),
    "few": lambda went: went.sample(frac=0.1, random_state=0),
}


def noise(seed=0):
    """Members, visits, solo rows and each member's row of each visit, all with times and bookings.
    Nothing can be learned, and 2% of visits stand in a member's history by chance."""
    rng = np.random.default_rng(seed)
    members = pd.DataFrame(
        {"group": np.repeat(range(1500), 3), "user": rng.integers(600, size=4500)}
    )
    members = members.drop_duplicates()

    def table(column, owners, first):
        seconds = pd.to_timedelta(rng.integers(365 * 86400, size=len(owners)), unit="s")
        columns = {column: owners, "item": rng.integers(500, size=len(owners))}
        return pd.DataFrame(
            {**columns, "time": START + seconds, "booking": first + np.arange(len(owners))}
        )

    visits, solo = (
        table("group", range(1500), 1000),
        table("user", rng.integers(600, size=2000), 5000),
    )
    return members, visits, solo, visits.reset_index(names="visit").merge(members)


def loaded(members, visits, own, keys=(), visit_keys=None, **options):
    visits = visits[["group", "item", *(keys if visit_keys is None else visit_keys)]]
    tables = {"members": members, "group_items": visits, "user_items": own[["user", "item", *keys]]}
    return load(tables, DataOptions(**options))


def given_away(data, split=TEST):
    """The share of a split's visits whose item is in a member's trusted rows, of any time."""
    visits = data.up_to(ADDED).group_items
    went = attendance(data.members, visits[visits["split"] == split])
    had = np.isin(pairs_of(went), pairs_of(data.up_to(ADDED).user_items))
    return pd.Series(had).groupby(went["event"]).any().mean()


def random(rows, low, high):
    return np.random.default_rng(1).uniform(low, high, len(rows))


REPEATS = {
    "once": lambda own: own,
    "distinct": lambda own: own.drop_duplicates(["user", "item"]),
    "twice": lambda own: pd.concat([own, own]),
    "order lines": lambda own: own.iloc[np.repeat(range(len(own)), random(own, 1, 4).astype(int))],
    "overlapping exports": lambda own: pd.concat([own, own.sample(frac=0.3, random_state=0)]),
}


@pytest.mark.parametrize("who", WHO)
@pytest.mark.parametrize("repeats", REPEATS)
def test_rows_without_keys(who, repeats):
    members, visits, solo, went = noise()
    data = loaded(members, visits, REPEATS[repeats](pd.concat([solo, WHO[who](went)])))
    assert max(given_away(data), given_away(data, VALIDATION)) < 0.06


def blank_at_random(cells):
    return cells.astype(str).mask(random(cells, 0, 1) < 0.5, "")


BOOKINGS = {
    "prefix": lambda b: "BK-" + b.astype(str),
    "zeros": lambda b: b.astype(str).str.zfill(8),
    "floats": lambda b: b.astype(str) + ".0",
    "thousands": lambda b: b.map("#{:,}".format),
    "some blank": blank_at_random,
    "all blank": lambda b: "",
    "placeholder": lambda b: "N/A",
}


@pytest.mark.parametrize("who", ["all", "booker"])
@pytest.mark.parametrize("spelling", BOOKINGS)
@pytest.mark.parametrize("side", ["members", "groups"])
def test_bookings_spelled_otherwise(who, spelling, side):
    members, visits, solo, went = noise()
    own = pd.concat([solo, WHO[who](went)])
    table = own if side == "members" else visits
    table["booking"] = BOOKINGS[spelling](table["booking"])
    assert given_away(loaded(members, visits, own, ["booking"])) < 0.06


def unix(times):
    return (times - pd.Timestamp(0)).dt.total_seconds()


TIMES = {
    "date": lambda t: t.dt.floor("D"),
    "date in another zone": lambda t: (t - DAY * 11 / 24).dt.floor("D"),
    "zone": lambda t: t - DAY * 5 / 24,
    "zones": lambda t: t - pd.to_timedelta(random(t, -9, 9).round(), "h"),
    "minute": lambda t: t.dt.floor("min"),
    "hour": lambda t: t.dt.floor("h"),
    "minutes off": lambda t: t + pd.to_timedelta(random(t, -20, 20), "min"),
    "hours before": lambda t: t - pd.to_timedelta(random(t, 1, 20), "h"),
    "days before": lambda t: t - pd.to_timedelta(random(t, 0, 1) ** 2 * 3, "D"),
    "a week before": lambda t: t - 7 * DAY,
    "placeholder": lambda t: START,
}


@pytest.mark.parametrize("who", WHO)
@pytest.mark.parametrize("spelling", TIMES)
def test_times_spelled_otherwise(who, spelling):
    members, visits, solo, went = noise()
    own = pd.concat([solo, WHO[who](went)])
    own["time"] = TIMES[spelling](own["time"])
    assert given_away(loaded(members, visits, own, ["time"])) < 0.06


NUMBERS = {
    "milliseconds": (lambda t: unix(t) * 1000, unix),
    "seconds": (unix, lambda t: unix(t) * 1000),
    "whole days": (lambda t: unix(t) // 86400 * 86400, unix),
    "day numbers": (lambda t: (t - START).dt.days, lambda t: (t - START).dt.total_seconds()),
    "hours and days": (lambda t: (t - START) / DAY, lambda t: (t - START) / DAY * 24),
    "the step before": (lambda t: (t - START) // DAY - 1, lambda t: (t - START) // DAY),
}


@pytest.mark.parametrize("who", ["all", "booker"])
@pytest.mark.parametrize("units", NUMBERS)
def test_plain_numbers_in_other_units(who, units):
    members, visits, solo, went = noise()
    own = pd.concat([solo, WHO[who](went)])
    for table, unit in zip((own, visits), NUMBERS[units], strict=True):
        table["time"] = unit(table["time"])
    assert given_away(loaded(members, visits, own, ["time"])) < 0.06


@pytest.mark.parametrize("who", ["all", "booker"])
@pytest.mark.parametrize(
    ("keys", "visit_keys"),
    [(["time"], []), ([], ["time"]), (["booking"], ["time"]), (["time"], ["booking"])],
)
def test_a_key_that_one_table_lacks(who, keys, visit_keys):
    members, visits, solo, went = noise()
    own = pd.concat([solo, WHO[who](went)])
    assert given_away(loaded(members, visits, own, keys, visit_keys)) < 0.06


@pytest.mark.parametrize(("who", "by"), [("all", "member"), ("all", "visit"), ("some", "visit")])
@pytest.mark.parametrize("key", ["time", "booking"])
def test_keys_of_another_kind(who, by, key):
    """Tickets beside bookings, or the day of booking beside the day of the visit."""
    members, visits, solo, went = noise()
    drawn = random(went, 0, 1)[went["visit"] if by == "visit" else went.index]
    went["time"] -= pd.to_timedelta(3 + 40 * drawn, "D")
    went["booking"] = (1e9 * (1 + drawn)).astype(int)
    assert given_away(loaded(members, visits, pd.concat([solo, WHO[who](went)]), [key])) < 0.06


def test_bookings_show_that_times_tell_nothing():
    members, visits, solo, went = noise()
    went = WHO["booker"](went)
    went["time"] -= pd.to_timedelta(random(went, 3, 40), "D")
    went["booking"] = went["booking"].where(went["visit"] % 2 == 0)
    assert given_away(loaded(members, visits, pd.concat([solo, went]), ["time", "booking"])) < 0.06


def test_rows_written_days_later_under_a_split_by_group():
    members, visits, solo, went = noise()
    went = WHO["booker"](went)
    went["time"] += pd.to_timedelta(random(went, 3, 40), "D")
    data = loaded(members, visits, pd.concat([solo, went]), ["time"], split="group")
    assert given_away(data) < 0.06


@pytest.mark.parametrize("keys", [["time"], ["booking"], ["time", "booking"]])
@pytest.mark.parametrize("copied", [False, True])
def test_a_real_earlier_visit_is_trusted(keys, copied):
    members, visits, solo, went = noise()
    scouted = WHO["booker"](went)
    scouted["time"] -= pd.to_timedelta(random(scouted, 2, 60), "D")
    scouted["booking"] += 10_000
    data = loaded(members, visits, pd.concat([solo, scouted, went[: copied * len(went)]]), keys)
    assert len(data.up_to(ADDED).user_items) >= len(solo) + len(scouted) - 5
    assert given_away(data) > 0.97


@pytest.mark.parametrize("make", [generate.timed_log, lambda: generate.interactions(bookings=True)])
def test_clean_data_is_untouched(make):
    tables = make()
    data = load(tables)
    assert len(data.up_to(ADDED).user_items) == len(tables["user_items"])
    assert len(data.up_to(ADDED).group_items) == len(tables["group_items"])
    assert data.notes == []


def test_possible_copies_are_kept_unless_the_option_settles_them():
    members, visits, solo, went = noise()
    own = pd.concat([solo, WHO["booker"](went)])
    doubted, honest, known = (
        loaded(members, visits, own, copies=c) for c in ("auto", "none", "one")
    )
    assert len(doubted.user_items) == len(honest.user_items) == len(own)
    assert given_away(doubted.with_doubtful_rows()) == given_away(honest) == 1
    assert not known.has_doubtful_rows
    assert given_away(known) < 0.06


@pytest.mark.parametrize("timed", [False, True])
def test_copies_by_every_member_leave_the_histories(timed):
    assert len(load(random_visits(copied=True, timed=timed)).user_items) == 1500
    assert len(load(random_visits(copied=False, timed=timed)).user_items) == 1500


def test_a_copy_is_found_when_one_table_has_only_the_day():
    own = frame("user item time", "a x 2024-03-01", "a x 2024-02-01")
    visits = frame("group item time", "g x 2024-03-01T19:30")
    assert len(load({"members": MEMBERS, "group_items": visits, "user_items": own}).user_items) == 1


def test_training_and_the_choice_of_model_see_answers_in_histories():
    data = load(generate.interactions())
    assert given_away(data, TRAIN) > given_away(data, VALIDATION) + 0.1
    choosing = for_choosing(data)
    assert given_away(choosing, VALIDATION) == pytest.approx(given_away(data, TRAIN), abs=0.1)
    assert given_away(choosing) == given_away(data)


def test_copies_among_added_rows():
    tables = {
        "members": MEMBERS,
        "group_items": frame("group item", "g x"),
        "user_items": frame("user item", "a x", "a x", "b x", "c x"),
    }
    batch = load(tables, DataOptions(copies="none"))
    assert not copies_among(batch).any()
    assert copies_among(batch.with_protocol(copies="all")).tolist() == [True, False, True, False]


def repeated_in_training(data, name):
    """The share of test rows whose item one of their members has in a trusted training row."""
    rows = attendance(data.members, getattr(data.up_to(ADDED), name))
    test, train = (pairs_of(rows[rows["split"] == split]) for split in (TEST, TRAIN))
    return np.isin(test, train).mean()


@pytest.mark.parametrize("repeats", ["twice", "overlapping exports"])
@pytest.mark.parametrize("name", ["items", "ratings"])
def test_duplicates_in_an_individual_log(repeats, name):
    rng = np.random.default_rng(0)
    columns = (
        {"user": 300, "item": 2000, "rating": 5}
        if name == "ratings"
        else {"user": 300, "item": 2000}
    )
    rows = pd.DataFrame({c: rng.integers(high, size=4000) for c, high in columns.items()})
    data = load({f"user_{name}": REPEATS[repeats](rows)})
    assert repeated_in_training(data, f"group_{name}") < 0.03
    assert len(getattr(data, f"group_{name}")) == len(REPEATS[repeats](rows))


@pytest.mark.parametrize("later", [pd.Timedelta(seconds=2), pd.Timedelta(hours=5)])
def test_a_log_joined_to_itself_at_other_times(later):
    solo = noise()[2].drop(columns="booking")
    data = load({"user_items": pd.concat([solo, solo.assign(time=solo["time"] + later)])})
    assert len(data.up_to(ADDED).group_items) == len(solo)


@pytest.mark.parametrize("favourites", [1, 5, 30])
def test_real_returns_in_an_individual_log_are_no_duplicates(favourites):
    rng = np.random.default_rng(0)
    users = rng.integers(300, size=4000)
    items = rng.integers(2000, size=(300, favourites))[users, rng.integers(favourites, size=4000)]
    assert not load({"user_items": pd.DataFrame({"user": users, "item": items})}).has_doubtful_rows


def test_the_same_people_under_two_group_ids_without_keys():
    members, visits, solo, _ = noise()
    members, visits = (pd.concat([t, t.assign(group=t["group"] + 1500)]) for t in (members, visits))
    assert repeated_in_training(loaded(members, visits, solo), "group_items") < 0.04


@pytest.mark.parametrize("keys", [["booking"], ["time"], ["time", "booking"]])
def test_one_visit_under_two_group_ids(keys):
    members, visits, solo, _ = noise()
    members, visits = (pd.concat([t, t.assign(group=t["group"] + 1500)]) for t in (members, visits))
    members = members[(members["group"] < 1500) | members.duplicated("group")]  # less the booker
    data = loaded(members, visits, solo, keys, split="group")
    assert repeated_in_training(data, "group_items") < 0.04
    assert (data.group_items["split"] == TEST).mean() == pytest.approx(0.1, abs=0.02)
    train = data.up_to(TRAIN)
    key, hidden = train.group_items[keys[0]], Rehearsal(train).hidden(np.random.default_rng(0))
    assert hidden.any()
    assert not key[hidden].isin(key[~hidden]).any()
