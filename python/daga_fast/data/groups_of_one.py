"""Data with no group events, or with no members, as groups that have one member each."""

from collections.abc import Mapping
from dataclasses import replace

from .assemble import check_joins
from .dataset import Dataset
from .ids import Ids
from .io import Texts
from .records import Records

ALONE = "user: "  # starts the id of a group of one, where the user's own id would be ambiguous


def groups_as_users(visits: Records) -> Records:
    """A members table in which each group has one member, of the same id."""
    groups = Texts.of(visits.ids["group"].values)
    return Records(visits.name, {"group": groups, "user": groups})


def users_as_groups(tables: Mapping[str, Records], known: Dataset | None) -> dict[str, Records]:
    """Each user's rows as those of a group of one, which has the user's id unless the groups of
    `members` use the same ids. Those have no events, but can be named in a request."""
    own = {
        name: tables[name] for name in ("user_items", "user_ratings") if len(tables.get(name, ()))
    }
    users = Ids.of_columns(records.ids["user"] for records in own.values())
    named = [tables["members"]] if "members" in tables else []
    if known is None:
        check_joins("user", [*own.values(), *named])
        ambiguous = any((users.codes(members.ids["group"]) >= 0).any() for members in named)
    else:
        ambiguous = any(name.startswith(ALONE) for name in known.groups.names)
    spelled = known.users if known else users

    def group_of(user: str) -> str:
        if not ambiguous:
            return user
        ids = spelled if user in spelled.lookup else users
        return ALONE + ids.names[ids.lookup[user]]

    everyone = Texts.of(name for records in own.values() for name in records.ids["user"].values)
    rosters = {
        "group": Texts.joined([everyone.respelled(group_of), *(m.ids["group"] for m in named)]),
        "user": Texts.joined([everyone, *(members.ids["user"] for members in named)]),
    }
    result = {"members": Records(next(iter(own.values())).name, rosters)}
    for name, records in own.items():
        ids = {"group": records.ids["user"].respelled(group_of), "item": records.ids["item"]}
        result[name.replace("user", "group")] = replace(records, ids=ids)
    return result | {name: tables[name] for name in ("items", "eligible") if name in tables}
