"""The phrases that reasons are made of."""

import math
from collections.abc import Sequence

from ..data import Index

_NAMED = 3  # people in one sentence; the rest are counted
NOTHING_KNOWN = "Nothing that is known about the members speaks for this."


def titles(index: Index) -> Sequence[str] | None:
    """A cell for each item, if the items table has such a column."""
    return index.item_columns.get("title") or index.item_columns.get("name")


def title(index: Index, item: int) -> str:
    cells = titles(index)
    return (cells[item] if cells else "") or index.item_ids.names[item]


def person(index: Index, user: int) -> str:
    return index.user_ids.names[user] if user >= 0 else f"newcomer {-user}"


def people_have(index: Index, users: Sequence[int]) -> str:
    """As "ann has", "ann and bob have" or "ann, bob, cy and 2 more have"."""
    names = [person(index, user) for user in users[:_NAMED]]
    if len(users) == 1:
        return f"{names[0]} has"
    if len(users) > _NAMED:
        names.append(f"{len(users) - _NAMED} more")
    return f"{', '.join(names[:-1])} and {names[-1]} have"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def times(count: float) -> str:
    return "once" if round(count) == 1 else counted(count, "time")


def close_to(index: Index, item: int, user: int, rating: float | None = None) -> str:
    return f"This is close to {title(index, item)}, which {_did(index, user, rating)}."


def shares_trait(index: Index, trait: str, item: int, user: int, rating: float | None) -> str:
    return f"This shares {trait} with {title(index, item)}, which {_did(index, user, rating)}."


def rated(index: Index, user: int, rating: float) -> str:
    return f"{person(index, user)} rated this {rating:.3g}."


def _did(index: Index, user: int, rating: float | None) -> str:
    unrated = rating is None or math.isnan(rating)
    return f"{person(index, user)} {'has chosen' if unrated else f'rated {rating:.3g}'}"
