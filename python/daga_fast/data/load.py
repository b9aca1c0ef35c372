"""From a name, a folder or DataFrames to a split `Dataset`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .assemble import LAYOUT, assemble
from .dataset import Dataset, events
from .download import KNOWN, fetch
from .ids import sample
from .io.table import SUFFIXES, Table, TableSource, key, read_table
from .options import DataOptions
from .published import READERS
from .splits.copies import without_copies
from .splits.holdout import split

Source = str | Path | Mapping[str, TableSource]
MAX_ATTENDANCE = 200_000_000  # group visits, each counted once for each member


def load(
    source: Source, options: DataOptions | None = None, known: Dataset | None = None
) -> Dataset:
    """Reads and splits a data set. With `known`, ids keep the numbers that they have there."""
    options = options or DataOptions()
    reader = None
    if not isinstance(source, Mapping):
        source = _folder(source)
        reader = next((r for mark, r in READERS.items() if (source / mark).exists()), None)
    if reader and isinstance(source, Path):
        data = reader(source, options, known)
    else:
        data = _own_layout(read_tables(source, options), options, known)
    if not options.individual_histories:
        data = replace(data, user_items=events()).with_protocol(joined_histories=True)
    return split(data, options)


def read_tables(source: Source, options: DataOptions) -> dict[str, Table]:
    """The tables of our own layout."""
    if not isinstance(source, Mapping):
        source = _files(_folder(source))
    if unknown := set(source) - set(LAYOUT):
        raise InputError(f"{sample(unknown)} is none of the tables {', '.join(LAYOUT)}")
    names = [name for name in LAYOUT if name in source]
    return {name: read_table(source[name], LAYOUT[name], options.columns, name) for name in names}


def _folder(source: str | Path) -> Path:
    if not isinstance(source, str | Path):
        raise InputError("data is a folder, a known name, or a dict of tables by name")
    folder = Path(source)
    if folder.is_dir():
        return folder
    if str(source) in KNOWN:
        return fetch(str(source))
    if folder.is_file():
        raise InputError(f"{folder} is a file; `daga-fast prepare` makes a data folder from a log")
    raise InputError(f"{source} is neither a folder nor one of {', '.join(KNOWN)}")


def _files(folder: Path) -> dict[str, TableSource]:
    files: dict[str, TableSource] = {}
    for path in sorted(folder.iterdir()):
        name = key(path.stem)
        if name in LAYOUT and path.suffix.lower() in SUFFIXES:
            if name in files:
                raise InputError(f"{files[name]} and {path} are the same table; keep one")
            files[name] = path
    if not files:
        raise InputError(f"{folder} holds none of {', '.join(LAYOUT)} as {', '.join(SUFFIXES)}")
    return files


def _own_layout(tables: dict[str, Table], options: DataOptions, known: Dataset | None) -> Dataset:
    filled = {name for name, table in tables.items() if len(table)}
    if not filled & {"user_items", "group_items", "group_ratings"}:
        raise InputError("the data has no rows in group_items, user_items or group_ratings")
    notes = []
    if solo := not filled & {"group_items", "group_ratings"}:
        notes.append("there are no group visits, so each user is judged as a group of one")
        tables = _users_as_groups(tables)
    elif "members" not in filled and "group_items" in filled:
        if "user_items" in filled:
            raise InputError("user_items and group_items need a members table to join them")
        tables["members"] = _own_members(tables["group_items"], "group")
    data = assemble(tables, options, known)
    attendance = data.members.sizes[data.group_items["owner"].to_numpy()]
    if attendance.sum() > MAX_ATTENDANCE:
        raise InputError(
            f"visits times members is {attendance.sum():,}; the limit is {MAX_ATTENDANCE:,}"
        )
    if len(memberless := data.group_items["owner"][attendance == 0].unique()):
        names = sample(data.groups.names[memberless])
        notes.append(f"{len(memberless):,} groups have visits but no members: {names}")
    data = replace(data, notes=[*notes, *data.notes]).with_protocol(users_as_groups=solo)
    return without_copies(data, options.copies)


def _own_members(visits: Table, column: str) -> Table:
    """Each id as the only member of a group of that name."""
    ids = pc.unique(visits.ids(column))
    return replace(visits, data=pa.table({"group": ids, "user": ids}), renames={})


def _users_as_groups(tables: dict[str, Table]) -> dict[str, Table]:
    own = tables["user_items"]
    columns = {name: own[name] for name in ("item", "time", "booking", "split") if name in own}
    visits = replace(own, data=pa.table({"group": own.ids("user"), **columns}), renames={})
    members = _own_members(own, "user")
    if "members" in tables:  # groups with no visits can still be named in a request
        given = pa.table({name: tables["members"].ids(name) for name in ("group", "user")})
        if not pc.any(pc.is_in(given["group"], members["group"])).as_py():
            members = replace(members, data=pa.concat_tables([members.data, given]))
    rest = {name: tables[name] for name in ("items",) if name in tables}
    return {"members": members, "group_items": visits, **rest}
