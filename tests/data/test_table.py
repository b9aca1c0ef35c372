import numpy as np
import pandas as pd
import pytest

from daga_fast import InputError
from daga_fast.data.io import read_table
from daga_fast.data.io.times import read_times

CLEAN = 'user,item,rating\n007,"a,b",3.5\nNA,c,4\n'


def read(tmp_path, content, required=("user", "item")):
    path = tmp_path / "t.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, required)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        "user;item;rating\n007;a,b;3,5\nNA;c;4\n",
        "sep=;\nuser;item;rating\n007;a,b;3,5\n;;\nNA;c;4\n\n",
        " User \tITEM\tRating\n007\ta,b\t3.5\n NA \tc\t4\n",
        "Bookings, January 2024\n\n" + CLEAN,
        '"user","item","rating",\n007,"a,b",3.5,\n,,,\nNA,c,4,\n',
        'user,item,rating\n007,"a,b",3.5\nuser,item,rating\nNA,c,4\n',
        'user,item,rating,remark\r\n007,"a,b",3.5,"two\nlines"\r\nNA,c,4,\r\n',
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    table = read(tmp_path, content)
    assert table.ids("user").tolist() == ["007", "NA"]
    assert table.ids("item").tolist() == ["a,b", "c"]
    assert table.numbers("rating").tolist() == [3.5, 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n", "no header with the columns user, item"),
        ("user,item,rating\n1,2,3\n\n4,5,6,7\n", "line 4: 4 cells"),
        ("title\n\nuser,item,rating\n1,2,3\n\n,5,6\n", "line 6: user is empty"),
        ("user,item,rating\n1,2,good\n", "line 2: rating 'good' is not a number"),
        ('user,item,rating\n1,2,"1,234"\n', "decimal or thousands"),
        ('user,item,rating\n1,2,"3\n4,5,6\n', "line 2: a quote is not closed"),
        ("user,item,rating\n1.23457E+19,2,3\n", "spreadsheet rounded"),
        ("user,User,item,rating\n1,1,2,3\n", "two columns"),
        ("user,item\né,2\n".encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_errors_name_the_file_line_and_cause(tmp_path, content, message):
    def use():
        table = read(tmp_path, content)
        return table.ids("user"), table.numbers("rating")

    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        use()


def test_a_frames_ids_become_text():
    ids = pd.DataFrame(
        {"mixed": [7, "007", 10**20], "floats": [516.0, 2.5, 1e15], "big": [1, 2, 1e17]}
    )
    table = read_table(ids, ())
    assert table.ids("mixed").tolist() == ["7", "007", "100000000000000000000"]
    assert table.ids("floats").tolist() == ["516", "2.5", "1000000000000000"]
    with pytest.raises(InputError, match=r"row 3.*lost digits"):
        table.ids("big")


def times(*cells, time_format=None):
    seconds = read_times(read_table(pd.DataFrame({"time": cells}), ()), "time", time_format).seconds
    return np.datetime_as_string(seconds.astype("datetime64[s]"), "m").tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-02-01", "2024-03-25T18:30:00"),
        ("2024-02-01T01:00:00+01:00", "2024-03-25 18:30Z"),
        ("01/02/2024", "25/03/2024 18:30"),
        ("2/1/2024", "3/25/2024 6:30 PM"),
        ("01.02.2024 00:00", "25.03.2024 18:30"),
        ("2024/02/01", "2024/03/25 18:30"),
        ("1 Feb 2024", "March 25, 2024 18:30"),
        (pd.Timestamp("2024-02-01"), pd.Timestamp("2024-03-25 18:30")),
    ],
)
def test_date_spellings(cells):
    assert times(*cells) == ["2024-02-01T00:00", "2024-03-25T18:30"]


def test_day_and_month_are_never_guessed():
    with pytest.raises(InputError, match=r"row 2: time '01/02/2024'.*day first or month first"):
        times("03/03/2024", "01/02/2024")
    with pytest.raises(InputError, match="no date"):
        times("25/03/2024", "03/25/2024")
    assert times("01/02/2024", time_format="%d/%m/%Y") == ["2024-02-01T00:00"]
