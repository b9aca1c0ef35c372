import datetime
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from daga_fast import InputError
from daga_fast.data.io import read_table
from daga_fast.data.io.times import duration, read_times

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
        CLEAN.replace("\n", "\r"),
        "user;item;rating;Price, EUR\n007;a,b;3,5;1\nNA;c;4;2\n",
        '"user", "item", "rating"\n="007","a,b", "3.5"\nNA, "c", 4\n',
        'user,item,rating,"two\nlines"\n007,"a,b",3.5,\nNA,c,4,\n',
        '"user","item","rating"\n007,"a,b",3.5\n\ufeff"User","Item","Rating"\nNA,c,4\n',
        pytest.param(f'user,item,rating,x\n007,"a,b",3.5,"{"a" * 2**21}\n"\nNA,c,4,\n', id="long"),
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
        ('user,item,rating\n1,"a\nb",3\n,\n4,5,x\n', "line 5: rating 'x'"),
        ('user,item,rating\n1,"2,3\n4,"5",6\n', "line 2: a quote is not closed"),
        ("user,item,rating\n1,2,3\nitem,user,rating\n2,1,3\n", "line 3: a second header"),
        ("user;item;rating\n1;2;3,5\n1;3;1.234\n", "line 3.*decimal or thousands"),
        ("user,item,rating\n#REF!,2,3\n", "spreadsheet's error"),
        ("user,User,item,rating\n1,1,2,3\n", "two columns"),
        ("user,item\né,2\n".encode("cp1252"), "UTF-8.*--encoding"),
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


def test_one_row_keeps_each_columns_type():
    row = pd.DataFrame({"big": [2**60 + 1], "short": np.float32([2**25])})
    for table in (read_table(row, ()), read_table(row.assign(name="a"), ())):
        assert table.ids("big").tolist() == [str(2**60 + 1)]
        with pytest.raises(InputError, match="lost digits"):
            table.ids("short")


def times(*cells, time_format=None):
    seconds = read_times(read_table(pd.DataFrame({"time": cells}), ()), "time", time_format).seconds
    return np.datetime_as_string(seconds.astype("datetime64[s]"), "m").tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-02-01", "2024-03-25T18:30:00"),
        ("2024-02-01T01:00:00+01:00", "2024-03-25 18:30Z"),
        ("01/02/2024", "25/03/2024 18:30"),
        ("2024-02-01", "2024-03-25 06:30 PM"),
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


@pytest.mark.parametrize("repeats", [1, 40])  # short columns and long ones take different ways
def test_a_time_with_no_zone_is_utc_whatever_stands_before_it(repeats):
    cells = ["2024-02-01T10:00+05:00", "2024-02-01 10:00", "2024-02-01"]
    wanted = ["2024-02-01T05:00", "2024-02-01T10:00", "2024-02-01T00:00"]
    assert times(*cells * repeats) == wanted * repeats
    for cell, moment in zip(cells, wanted, strict=True):
        assert times(*[cell] * repeats) == [moment] * repeats


def test_dates_as_numbers_and_beside_a_time_of_day():
    assert times(45323.75, time_format="spreadsheet") == ["2024-02-01T18:00"]
    assert times(1706810400000, time_format="unix-ms") == ["2024-02-01T18:00"]
    table = read_table([{"date": "2024-02-01", "time": "18:00"}], ())
    assert read_times(table, "time", None).seconds.tolist() == [1706810400]


def test_durations():
    clear = ["90min", "90 mins", "1.5h", "1,5 hours", "1h 30m", "01:30:00", "PT1H30M"]
    typed = [datetime.timedelta(minutes=90), np.timedelta64(90, "m"), pd.Timedelta("90min")]
    assert {duration(value) for value in clear + typed} == {5400}
    assert np.isnan([duration(value) for value in ("1:30", "1h30", "1M", "1 30min", "", 5)]).all()


ROWS = pd.DataFrame(
    {
        "user": ["007", "Zoë"] * 20,
        "item": [516, 2**40] * 20,
        "rating": [3.5, None] * 20,
        "time": pd.to_datetime(["2024-02-01 18:00", "2024-03-25 09:30"] * 20),
    }
)


def saved(path, rows=ROWS):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".xlsx":
        pytest.importorskip("openpyxl")
        rows.to_excel(path, index=False, startrow=2)
    elif path.suffix in (".jsonl", ".json"):
        rows.to_json(path, orient="records", lines=path.suffix == ".jsonl", date_format="iso")
    elif path.suffix == ".parquet":
        rows.to_parquet(path)
    else:
        rows.to_csv(path, index=False)
    return path


def in_parts(folder):
    saved(folder / "t" / "0.csv", ROWS[:10].rename(columns={"user": "user_id"}).iloc[:, ::-1])
    saved(folder / "t" / "1.parquet", ROWS[10:])
    (folder / "t" / "_SUCCESS").touch()
    return folder / "t"


SOURCES = {
    **{
        ending: lambda folder, ending=ending: saved(folder / f"t.{ending}")
        for ending in ("csv", "csv.gz", "xlsx", "jsonl", "json", "parquet")
    },
    "parts": in_parts,
    "objects": lambda _: ROWS.astype(object),
    "categories": lambda _: ROWS.astype("category"),
    "nullable": lambda _: ROWS.convert_dtypes(),
    "indexed": lambda _: ROWS.set_index(["user", "item"]),
    "arrow": lambda _: pa.Table.from_pandas(ROWS),
    "polars": lambda _: pytest.importorskip("polars").from_pandas(ROWS),
    "rows": lambda _: ROWS.to_dict("records"),
    "columns": lambda _: {name: list(cells) for name, cells in ROWS.items()},
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_values(tmp_path, source):
    table = read_table(SOURCES[source](tmp_path), ("user", "item"))
    assert table.ids("user").tolist() == ["007", "Zoë"] * 20
    assert table.ids("item").tolist() == ["516", "1099511627776"] * 20
    np.testing.assert_equal(table.numbers("rating", optional=True), [3.5, np.nan] * 20)
    assert read_times(table, "time", None).seconds.tolist() == [1706810400, 1711359000] * 20


def test_a_folder_named_after_a_value_gives_that_column(tmp_path):
    saved(tmp_path / "item=a%20b" / "0.parquet", ROWS[["user"]][:1])
    assert read_table(tmp_path, ("user", "item")).ids("item").tolist() == ["a b"]


def test_a_workbooks_merged_cells_errors_and_long_numbers(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in (["booking", "user", "rating"], [7, 10**17 + 1, "#DIV/0!"], [None, 2, 3]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ("user",))
    assert table.ids("booking").tolist() == ["7", "7"]
    with pytest.raises(InputError, match=r"row 2: user .* rounded"):
        table.ids("user")
    with pytest.raises(InputError, match="row 2: rating '#DIV/0!' is not a number"):
        table.numbers("rating", optional=True)


def test_another_encoding(tmp_path):
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress("user\nZoë\n".encode("utf-16")))
    assert read_table(path, ("user",), encoding="utf-16").ids("user").tolist() == ["Zoë"]
    with pytest.raises(InputError, match="encoding 'nope' is unknown"):
        read_table(path, ("user",), encoding="nope")


@pytest.mark.parametrize("ending", ["csv.gz", "xlsx", "jsonl", "parquet"])
def test_a_damaged_or_absent_file_is_named(tmp_path, ending):
    path = tmp_path / f"t.{ending}"
    for _ in range(2):
        with pytest.raises(InputError, match=path.name):
            read_table(path, ("user",))
        path.write_bytes(b"user,item\n1,2\n")
