import pandas as pd
import pytest

from daga_fast import InputError
from daga_fast.data import DataOptions, assemble, load
from daga_fast.data.load import with_files
from daga_fast.storage.datasets import fingerprint

from ..support import frame, town, write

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


def test_input_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(assemble, "MAX_IDS", 100)
    with pytest.raises(InputError, match="the limit is 100"):
        load(town())


def test_sources_that_are_no_data(tmp_path):
    with pytest.raises(InputError, match="holds none of members"):
        load(tmp_path)
    with pytest.raises(InputError, match="neither a folder nor one of weeplaces"):
        load(tmp_path / "absent")


def test_a_few_solo_visits_may_stand_apart_but_not_by_their_spelling():
    tables = {"members": MEMBERS, "group_items": frame("group item", "g 007", "g x")}
    assert len(load({**tables, "user_items": frame("user item", "a z")}).items) == 3
    for item in ("7", "X", "venue-1"):
        with pytest.raises(InputError, match="share no item id"):
            load({**tables, "user_items": frame("user item", f"a {item}")})


def test_visits_keep_their_contexts_and_one_may_be_named_time():
    visits = frame("group item Time date", "g x Weekend 2024-03-02", "g y NA 2024-03-04")
    tables = {"members": MEMBERS, "group_items": visits, "user_items": frame("user item", "c x")}
    data = load(tables, DataOptions(contexts=["time"], copies="none"))
    assert data.contexts == {"time": ["Weekend"]}
    assert data.group_items["context0"].tolist() == [0, -1]
    assert data.user_items["context0"].tolist() == [-1]
    assert data.group_items["time"].diff()[1] == 2 * 86400


def test_ratings_alone_are_groups_of_one_and_a_blank_rating_is_counted():
    ratings = frame("userId movieId rating timestamp", "1 x 4 10", "1 y NA 11", "2 y 2.5 12")
    data = load({"user_ratings": ratings}, DataOptions(columns={"item": "movieId"}))
    assert data.protocol.users_as_groups
    assert data.groups.names[data.group_ratings["owner"]].tolist() == ["1", "2"]
    assert data.group_ratings[["time", "rating"]].to_numpy().tolist() == [[10, 4], [12, 2.5]]
    assert "user_ratings: 1 rows have no rating and were dropped" in data.notes


def test_named_groups_win_their_ids_from_groups_of_one():
    own, members = frame("user item", "1 x", "2 y", "3 y"), frame("group user", "1 2", "1 3")
    data = load({"user_items": own, "members": members})
    assert data.users.names[data.members[data.groups.lookup["1"]]].tolist() == ["2", "3"]
    assert "2" not in data.groups.lookup
    assert len(load({"user_items": own}, known=data).groups) == len(data.groups)


@pytest.mark.parametrize("cell", [["a", "b"], "a, b", "a;b", "['a', 'b']", "['a' 'b']", "{a,b}"])
def test_members_in_one_cell(cell):
    members = pd.DataFrame({"group": ["g"], "members": [cell]})
    data = load({"members": members, "group_items": frame("group item", "g x")})
    assert data.users.names[data.members[0]].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ({}, {"contexts": ["meal"]}, "context 'meal' names no column"),
        ({}, {"criteria": ["item"]}, "criterion 'item' names no column"),
        ({}, {"columns": {"time": "when"}}, "no table has the column 'when'"),
        ({"eligible": frame("item", "x")}, {}, "needs a column for one of the contexts"),
        ({"member": MEMBERS}, {}, "'member' is none of the tables"),
        ({"items": 5}, {}, "items is of type int"),
        ({"items": frame("item lat lon", "x 91 0")}, {}, "latitude '91' is not from -90 to 90"),
        ({"items": frame("item lat lon", "x 10 NA")}, {}, "longitude 'NA' is empty, but"),
        ({"items": frame("item latitude", "x 10")}, {}, "no column 'longitude'"),
        ({"items": frame("item title", "x A", "x B")}, {}, "row 2: item 'x' stands twice"),
        ({"user_items": frame("user item time", "a x 9999-12-31")}, {}, "is a placeholder"),
        ({"user_items": frame("user item booking", "a x 1.23457E+11")}, {}, "rounded"),
    ],
)
def test_nothing_is_passed_over(tables, options, message):
    given = {"members": MEMBERS, "group_items": frame("group item", "g x"), **tables}
    with pytest.raises(InputError, match=message):
        load(given, DataOptions(**options))


def test_a_folders_other_files_and_columns_are_named(tmp_path):
    write({"members": MEMBERS, "group_items": frame("group item tiem", "g x 1")}, tmp_path)
    (tmp_path / "users.csv").write_text("user,age")
    notes = " ".join(load(tmp_path).notes)
    assert "'users.csv'" in notes
    assert "'tiem'" in notes


@pytest.mark.parametrize("name", ["user_item.csv", "user_items (1).csv", "user_items.zip"])
def test_a_misnamed_table_is_refused_until_it_is_given(tmp_path, name):
    write({"members": MEMBERS, "group_items": frame("group item", "g x")}, tmp_path)
    (tmp_path / name).write_text("user,item\nc,x\n")
    with pytest.raises(InputError, match="meant for the table user_items"):
        load(tmp_path)
    assert len(load(with_files(tmp_path, {"user_items": tmp_path / name})).user_items) == 1
