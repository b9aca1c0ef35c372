"""Readers for the layouts of the public data sets."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ..errors import InputError
from .assemble import assemble
from .dataset import Dataset
from .ids import split_ids
from .io import TableSource, Texts, key, read_table
from .lists import Lists
from .options import DataOptions
from .prepare import prepare
from .protocol import TEST, TRAIN, VALIDATION
from .records import Records, check_options, read_records
from .splits.recorders import without_training_copies


def _stacked(folder: Path, kind: str, files: dict[str, int], options: DataOptions) -> Records:
    """Several files of one table, each with its split."""
    parts = [read_records(kind, folder / name, options) for name in files]
    ids = {name: Texts.joined([part.ids[name] for part in parts]) for name in parts[0].ids}
    split = np.repeat(list(files.values()), list(map(len, parts))).astype(np.int8)
    return Records(parts[0].name, ids, split=split, header=parts[0].header)


def _assembled(tables: dict[str, Records], options: DataOptions, known: Dataset | None) -> Dataset:
    if known is None:
        check_options(tables, options)
    return assemble(tables, options, known)


def weeplaces(folder: Path, options: DataOptions, known: Dataset | None) -> Dataset:
    histories = dict.fromkeys(("train_ui.csv", "val_ui_tr.csv", "test_ui_tr.csv"), TRAIN)
    visits = {"train_gi.csv": TRAIN, "val_gi.csv": VALIDATION, "test_gi.csv": TEST}
    tables = {
        "members": read_records("members", folder / "group_users.csv", options),
        "user_items": _stacked(folder, "user_items", histories, options),
        "group_items": _stacked(folder, "group_items", visits, options),
    }
    # The published histories stay whole, though they hold most of the held-out pairs.
    return _assembled(tables, options, known).with_protocol(published=True, joined_histories=False)


def _lines(path: Path, pattern: str, form: str) -> list[tuple[str, ...]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text") from error
    match, rows = re.compile(pattern).fullmatch, []
    for number, line in enumerate(lines, 1):
        if found := match(line.strip()):
            rows.append(found.groups())
        elif line.strip():
            raise InputError(f"{path}, line {number}: {line[:40]!r} is not '{form}'")
    return rows


def sampled(folder: Path, options: DataOptions, known: Dataset | None) -> Dataset:
    """CAMRa2011's and Mafengwo's layout: each test visit comes with its negatives."""

    def pairs(name: str) -> list[tuple[str, ...]]:
        return _lines(folder / name, r"(\S+)\s+(\S+)(?:\s+\S+)*", "id item")

    def table(name: str, rows: list, *columns: str) -> Records:
        ids = {column: Texts.of(row[i].strip() for row in rows) for i, column in enumerate(columns)}
        return Records(str(folder / name), ids, header=list(columns))

    rosters = _lines(folder / "groupMember.txt", r"(\S+)\s+(.+)", "group user,user,...")
    path = folder / "groupRatingNegative.txt"
    listed = _lines(path, r"\((\S+),\s*(\S+)\)\s+(.+)", "(group,item) negative negative ...")
    if sorted(row[:2] for row in listed) != sorted(pairs("groupRatingTest.txt")):
        raise InputError(f"{path} does not list the same pairs as groupRatingTest.txt")
    # Some lists hold the test item itself, which is no negative.
    negatives = [[n for n in others.split() if n != item] for _, item, others in listed]
    visits = [(*pair, TRAIN) for pair in pairs("groupRatingTrain.txt")]
    visits += [(group, item, TEST) for group, item, _ in listed]
    members = [(group, user) for group, users in rosters for user in split_ids(users)]
    visits_table = table("groupRatingTrain.txt", visits, "group", "item")
    visits_table.split = np.array([split for *_, split in visits], np.int8)
    catalog = sorted({str(item) for _, item, _ in visits}.union(*negatives))
    tables = {
        "members": table("groupMember.txt", members, "group", "user"),
        "user_items": table("userRatingTrain.txt", pairs("userRatingTrain.txt"), "user", "item"),
        "group_items": visits_table,
        "items": table(path.name, [[item] for item in catalog], "item"),
    }
    data = _assembled(tables, options, known)
    numbered = Lists.of([[data.items.lookup[item] for item in row] for row in negatives])
    data = data.with_protocol(published=True, negatives=numbered)
    return without_training_copies(data, options)


def itm_rec(folder: Path, options: DataOptions, known: Dataset | None) -> Dataset:
    options = options.with_defaults(
        criteria=["App", "Data", "Ease"], contexts=["Class", "Semester", "Lockdown"]
    )
    files = {"members": "group", "group_ratings": "group_ratings", "user_ratings": "ratings"}
    tables = {
        name: read_records(name, folder / f"{file}.csv", options) for name, file in files.items()
    }
    if (folder / "items.csv").exists():
        items = tables["items"] = read_records("items", folder / "items.csv", options)
        items.details = {name: cells for name, cells in items.details.items() if name == "title"}
    asked = tables["user_ratings"]
    if classes := {name: cells for name, cells in asked.contexts.items() if key(name) == "class"}:
        # A class can take the projects that its students were asked to rate.
        tables["eligible"] = Records(asked.name, {"item": asked.ids["item"]}, contexts=classes)
    return _assembled(tables, options, known)


def gowalla(folder: Path, options: DataOptions) -> tuple[dict[str, TableSource], DataOptions]:
    """A log of check-ins with no header. Friends within 30 minutes are a group."""
    names = ["user", "time", "latitude", "longitude", "item"]
    path = folder / "gowalla_events.csv.gz"
    try:
        log = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter="\t"),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    pairs = read_table(folder / "gowalla_users.nyc.csv", ("uid", "fid"))
    friends = pa.table({"user": pairs["uid"], "friend": pairs["fid"]})
    prepared = prepare(log, window="30min", friends=friends)
    return dict(prepared.tables), options.with_defaults(held_out=[0.1, 0.2])


def depaul_movie(folder: Path, options: DataOptions) -> tuple[dict[str, TableSource], DataOptions]:
    ratings = read_table(folder / "ratings.txt", ("user", "item", "rating"), options.columns)
    contexts = ["Time", "Location", "Companion"]
    if not all(name in ratings.header for name in contexts):  # other ratings under the same name
        return {"user_ratings": folder / "ratings.txt"}, options
    options = options.with_defaults(contexts=contexts)
    columns = dict(zip(ratings.header, ratings.columns, strict=True))
    if "time" not in map(key, options.contexts or []):
        del columns["Time"]  # weekday or weekend
    return {"user_ratings": pa.table(columns)}, options


# The data sets that become tables of our own layout, by the file that marks each.
EXPORTS = {"gowalla_events.csv.gz": gowalla, "ratings.txt": depaul_movie}

Reader = Callable[[Path, DataOptions, Dataset | None], Dataset]
# Each layout, by the file that marks it.
READERS: dict[str, Reader] = {
    "group_users.csv": weeplaces,
    "groupMember.txt": sampled,
    "group.csv": itm_rec,
}
