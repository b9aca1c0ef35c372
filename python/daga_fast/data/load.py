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
from .ids import Ids, sample
from .io.table import SUFFIXES, Table, TableSource, key, read_table
from .options import DataOptions
from .published import EXPORTS, READERS
from .splits.copies import without_copies
from .splits.holdout import split

Source = str | Path | Mapping[str, TableSource]
ALONE = "user: "  # starts the id of a group of one, where the user's own id would be ambiguous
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
        if export := next((e for mark, e in EXPORTS.items() if (source / mark).exists()), None):
            source, options = export(source, options)
    if reader and isinstance(source, Path):
        data = reader(source, options, known)
    else:
        data = _own_layout(read_tables(source, options), options, known)
    if not options.individual_histories:
        data = replace(data, user_items=events()).with_protocol(joined_histories=True)
    return split(data, replace(options, held_out=options.shares))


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
    if not filled & {"user_items", "group_items", "user_ratings", "group_ratings"}:
        raise InputError("the data has no rows of visits or of ratings")
    notes = []
    if solo := not filled & {"group_items", "group_ratings"}:
        notes.append("there are no group visits, so each user is judged as a group of one")
        tables = _users_as_groups(tables, known)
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


def _users_as_groups(tables: dict[str, Table], known: Dataset | None) -> dict[str, Table]:
    """Each user's rows as those of a group of one, which has the user's id unless the groups of
    `members` use the same ids. Those have no events, but can be named in a request."""
    own = {n: tables[n] for n in ("user_items", "user_ratings") if n in tables and len(tables[n])}
    users = Ids.of_columns(table.ids("user") for table in own.values()).array
    rosters, prefix = [], ""
    if "members" in tables:
        rosters = [pa.table({name: tables["members"].ids(name) for name in ("group", "user")})]
        prefix = ALONE if pc.any(pc.is_in(rosters[0]["group"], users)).as_py() else ""
    if known is not None and pc.any(pc.starts_with(known.groups.array, ALONE)).as_py():
        prefix = ALONE
    rosters.append(
        pa.table({"group": pc.binary_join_element_wise(prefix, users, ""), "user": users})
    )
    result = {name: tables[name] for name in ("items", "eligible") if name in tables}
    for name, table in own.items():
        groups = pc.binary_join_element_wise(prefix, table.ids("user"), "")
        result[name.replace("user", "group")] = replace(
            table,
            data=table.data.append_column("group of one", groups),
            renames={**table.renames, "group": "group of one"},
        )
    members = replace(next(iter(own.values())), data=pa.concat_tables(rosters), renames={})
    return {"members": members, **result}
