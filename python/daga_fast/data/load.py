"""From a name, a folder or tables to a split `Dataset`."""

import os
from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from .assemble import assemble
from .bookings import SavedBookings
from .dataset import Dataset, events
from .download import KNOWN, fetch
from .groups_of_one import groups_as_users, users_as_groups
from .ids import sample
from .io import TableSource
from .io.folders import Files, find_files
from .options import DataOptions
from .published import EXPORTS, READERS
from .records import LAYOUT, Records, check_options, read_records
from .splits.holdout import split
from .splits.separation import Redraw, separated

Source = str | Path | Mapping[str, TableSource]
MAX_ATTENDANCE = 200_000_000  # group visits, each counted once for each member


def load(
    source: Source,
    options: DataOptions | None = None,
    known: Dataset | None = None,
    *,
    redraw: Redraw | None = None,
) -> Dataset:
    """Reads and splits a data set. With `known`, ids keep the numbers that they have there."""
    options = options or DataOptions()
    reader = None
    if not isinstance(source, Mapping):
        source = _folder(source)
        mark = _published_mark(source)
        reader = READERS.get(mark or "")
        if mark in EXPORTS:
            source, options = EXPORTS[mark](source, options)
    if reader and isinstance(source, Path):
        data = reader(source, options, known)
    else:
        data = _own_layout(source, options, known)
    if not options.individual_histories:
        data = replace(data, user_items=events()).with_protocol(joined_histories=True)
    return split(data, options) if reader else separated(data, options, redraw)


def read_tables(
    source: Source, options: DataOptions, known_bookings: Container[int] = ()
) -> dict[str, Records]:
    """The tables of our own layout, checked."""
    if not isinstance(source, Mapping):
        source = find_files(_folder(source), LAYOUT, {})
    if unknown := [name for name in source if name not in LAYOUT]:
        raise InputError(f"{sample(unknown)} is none of the tables {', '.join(LAYOUT)}")
    tables = {
        name: read_records(name, source[name], options, known_bookings=known_bookings)
        for name in LAYOUT
        if name in source
    }
    if isinstance(source, Files) and source.unread:
        note = f"these files are no table, and were not read: {sample(source.unread, 12)}"
        next(iter(tables.values())).notes.append(note)
    return tables


def with_files(source: str | Path | None, files: Mapping[str, str | Path]) -> Source:
    """A folder's tables, or none, together with files of any name."""
    if source is None:
        if not files:
            raise InputError("name the data: a folder, a known name, or --table NAME=FILE")
        return dict(files)
    if files and is_published(source):
        raise InputError(f"{source} is in a published layout, which takes no other tables")
    return find_files(_folder(source), LAYOUT, files) if files else source


def _folder(source: object) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"data is a folder, a known name, or a dict of tables by name ({', '.join(LAYOUT)})"
        )
    folder = Path(source)
    if os.path.isdir(folder):
        return folder
    if str(source) in KNOWN:
        return fetch(str(source))
    if os.path.isfile(folder):
        raise InputError(
            f"{folder} is a file. `daga-fast prepare` makes a data folder from a log, and "
            "--table NAME=FILE gives a file as one table"
        )
    raise InputError(f"{source} is neither a folder nor one of {', '.join(KNOWN)}")


def is_published(source: str | Path) -> bool:
    return _published_mark(_folder(source)) is not None


def _published_mark(folder: Path) -> str | None:
    """The file that marks the folder as one in a published layout, if no table of ours speaks
    against that. ITM-Rec has `items` and `group_ratings` too."""
    stems = {path.name.partition(".")[0].lower() for path in folder.iterdir()}
    if stems & {"members", "user_items", "group_items", "user_ratings"}:
        return None
    marks = [mark for mark in (*READERS, *EXPORTS) if (folder / mark).exists()]
    return marks[0] if marks else None


def _own_layout(source: Source, options: DataOptions, known: Dataset | None) -> Dataset:
    tables = read_tables(source, options, SavedBookings(known) if known else ())
    filled = {name for name, table in tables.items() if len(table)}
    if not filled & {"user_items", "group_items", "user_ratings", "group_ratings"}:
        raise InputError("the data has no rows of visits or of ratings")
    if known is None:
        check_options(tables, options)
    notes = [note for table in tables.values() for note in table.notes]
    notes += [f"{table.name} has no rows" for table in tables.values() if not len(table)]
    if options.time_format and all(table.time is None for table in tables.values()):
        notes.append("time_format was given, but no table has times")
    if solo := not filled & {"group_items", "group_ratings"}:
        notes.append("there are no group visits, so each user is judged as a group of one")
        tables = users_as_groups(tables, known)
    elif "members" not in filled:
        if filled & {"user_items", "user_ratings"} and "group_items" in filled:
            raise InputError("the users' tables and group_items need a members table to join them")
        if "group_items" in filled:
            tables["members"] = groups_as_users(tables["group_items"])
        elif "user_ratings" in filled:
            notes.append("with no members table, nothing joins user_ratings to the groups")
    for name in ("user_items", "user_ratings"):
        if name in tables and tables[name].split is not None:
            notes.append(f"{tables[name].name}: only the groups' rows obey a split column")
    data = assemble(tables, options, known, loose=True)
    attendance = data.members.sizes[data.group_items["owner"].to_numpy()]
    if attendance.sum() > MAX_ATTENDANCE:
        raise InputError(
            f"visits times members is {attendance.sum():,}; the limit is {MAX_ATTENDANCE:,}"
        )
    if len(memberless := data.group_items["owner"][attendance == 0].unique()):
        names = sample(data.groups.names[memberless])
        notes.append(f"{len(memberless):,} groups have visits but no members: {names}")
    return replace(data, notes=[*notes, *data.notes]).with_protocol(users_as_groups=solo)
