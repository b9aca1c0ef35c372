"""Readers for the layouts of the public data sets."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError
from .assemble import assemble
from .dataset import Dataset
from .io.table import Table, TableSource, key, read_table
from .lists import Lists
from .options import DataOptions
from .prepare import prepare
from .protocol import TRAIN
from .splits.copies import share_recorded, without_copies


def _stacked(folder: Path, files: dict[str, str], owner: str) -> Table:
    """Several files of (owner, item), each with its split."""
    parts = []
    for name, split in files.items():
        table = read_table(folder / name, (owner, "item"))
        columns = {owner: table.ids(owner), "item": table.ids("item")}
        parts.append(pa.table({**columns, "split": pa.repeat(split, len(table))}))
    return Table(str(folder / next(iter(files))), pa.concat_tables(parts), {}, "row {}".format)


def weeplaces(folder: Path, options: DataOptions, known: Dataset | None) -> Dataset:
    histories = dict.fromkeys(("train_ui.csv", "val_ui_tr.csv", "test_ui_tr.csv"), "train")
    visits = {"train_gi.csv": "train", "val_gi.csv": "validation", "test_gi.csv": "test"}
    tables = {
        "members": read_table(folder / "group_users.csv", ("group", "user")),
        "user_items": _stacked(folder, histories, "user"),
        "group_items": _stacked(folder, visits, "group"),
    }
    # The published histories stay whole, though they hold most of the held-out pairs.
    return assemble(tables, options, known).with_protocol(published=True, joined_histories=False)


def _lines(path: Path, pattern: str, form: str) -> list[tuple[str, ...]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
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

    def table(name: str, rows: list, *columns: str) -> Table:
        return read_table(pd.DataFrame(rows, columns=columns), columns, name=str(folder / name))

    rosters = _lines(folder / "groupMember.txt", r"(\S+)\s+(.+)", "group user,user,...")
    path = folder / "groupRatingNegative.txt"
    listed = _lines(path, r"\((\S+),\s*(\S+)\)\s+(.+)", "(group,item) negative negative ...")
    if sorted(row[:2] for row in listed) != sorted(pairs("groupRatingTest.txt")):
        raise InputError(f"{path} does not list the same pairs as groupRatingTest.txt")
    # Some lists hold the test item itself, which is no negative.
    negatives = [[n for n in others.split() if n != item] for _, item, others in listed]
    visits = [(*pair, "train") for pair in pairs("groupRatingTrain.txt")]
    visits += [(group, item, "test") for group, item, _ in listed]
    members = [(group, user) for group, users in rosters for user in users.split(",")]
    visits_table = table("groupRatingTrain.txt", visits, "group", "item", "split")
    catalog = sorted({item for _, item, _ in visits}.union(*negatives))
    tables = {
        "members": table("groupMember.txt", members, "group", "user"),
        "user_items": table("userRatingTrain.txt", pairs("userRatingTrain.txt"), "user", "item"),
        "group_items": visits_table,
        "items": table(path.name, catalog, "item"),
    }
    data = assemble(tables, options, known)
    numbered = Lists.of([[data.items.lookup[item] for item in row] for row in negatives])
    data = data.with_protocol(published=True, negatives=numbered)
    # This layout leaves a test visit's copy out of the histories, so a training visit's must go.
    mode = options.copies
    if mode == "auto":
        mode = "one" if share_recorded(data, any) > 0.5 else "none"
    if mode == "none" and options.split != "auto":
        return data.with_protocol(joined_histories=False)
    return without_copies(data, mode, data.group_items[data.group_items["split"] == TRAIN])


def itm_rec(folder: Path, options: DataOptions, known: Dataset | None) -> Dataset:
    files = {"members": "group", "group_ratings": "group_ratings", "user_ratings": "ratings"}
    tables = {
        name: read_table(folder / f"{file}.csv", ("user" if name == "user_ratings" else "group",))
        for name, file in files.items()
    }
    if (folder / "items.csv").exists():
        items = read_table(folder / "items.csv", ("item", "title"))
        tables["items"] = replace(items, data=pa.table({c: items[c] for c in ("item", "title")}))
    options = options.with_defaults(
        criteria=["App", "Data", "Ease"], contexts=["Class", "Semester", "Lockdown"]
    )
    if "class" in np.char.lower(options.contexts or [""]):
        # A class can take the projects that its students were asked to rate.
        tables["eligible"] = tables["user_ratings"]
    data = assemble(tables, options, known)
    return replace(data, eligible={c: v for c, v in data.eligible.items() if c.lower() == "class"})


def gowalla(folder: Path, options: DataOptions) -> tuple[dict[str, TableSource], DataOptions]:
    """A log of check-ins with no header. Friends within 30 minutes are a group."""
    names = ["user", "time", "latitude", "longitude", "item"]
    log = pd.read_csv(folder / "gowalla_events.csv.gz", sep="\t", names=names, dtype=str)
    friends = read_table(folder / "gowalla_users.nyc.csv", ("uid", "fid")).data.to_pandas()
    prepared = prepare(log, window="30min", friends=friends.set_axis(["user", "friend"], axis=1))
    return dict(prepared.tables), options.with_defaults(held_out=[0.1, 0.2])


def depaul_movie(folder: Path, options: DataOptions) -> tuple[dict[str, TableSource], DataOptions]:
    options = options.with_defaults(contexts=["Time", "Location", "Companion"])
    ratings = read_table(folder / "ratings.txt", ("user", "item", "rating")).data.to_pandas()
    if "time" not in map(key, options.contexts or []):
        ratings = ratings.drop(columns="Time", errors="ignore")  # weekday or weekend
    return {"user_ratings": ratings}, options


# The data sets that become tables of our own layout, by the file that marks each.
EXPORTS = {"gowalla_events.csv.gz": gowalla, "ratings.txt": depaul_movie}

Reader = Callable[[Path, DataOptions, Dataset | None], Dataset]
# Each layout, by the file that marks it.
READERS: dict[str, Reader] = {
    "group_users.csv": weeplaces,
    "groupMember.txt": sampled,
    "group.csv": itm_rec,
}
