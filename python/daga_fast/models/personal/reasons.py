"""Sentences about a person's own items."""

import numpy as np

from ...data import Groups, Index
from .. import wording
from .evidence import Catalogue, Evidence
from .profiles import Profiles


def strongest_like(profiles: Profiles, pulls: np.ndarray) -> int | None:
    """The liked entry with the greatest positive pull."""
    liked = pulls * profiles.liked
    return int(liked.argmax()) if liked.max(initial=0) > 0 else None


def closest(index: Index, group: Groups, profiles: Profiles, pulls: np.ndarray) -> str | None:
    """Names the members' liked item that raises another's score most."""
    if (entry := strongest_like(profiles, pulls)) is None:
        return None
    user = group.members.items[profiles.owners[entry]]
    return wording.close_to(index, profiles.had.items[entry], user, profiles.ratings[entry])


def had_before(index: Index, group: Groups, profiles: Profiles, item: int) -> str | None:
    """Names the members who have had the item and liked it."""
    entries = np.flatnonzero((profiles.had.items == item) & profiles.liked)
    if not len(entries):
        return None
    users = group.members.items[profiles.owners[entries]].tolist()
    if not np.isnan(rating := profiles.ratings[entries[0]]):
        return wording.rated(index, users[0], rating)
    return f"{wording.people_have(index, users)} chosen this before."


def shared_trait(index: Index, group: Groups, evidence: Evidence, item: int) -> str | None:
    """Names a trait that the item shares with one that the only member liked."""
    likeness, profiles = evidence.catalogue.likeness, evidence.profiles
    liked = np.flatnonzero(profiles.liked)
    if not likeness or not len(liked):
        return None
    found = likeness.shared_trait(evidence.trait_weights[0], item, profiles.had.items[liked])
    if found is None:
        return None
    trait, entry = found[0], liked[found[1]]
    other, rating = profiles.had.items[entry], profiles.ratings[entry]
    return wording.shares_trait(index, trait, other, group.members.items[0], rating)


def popular(catalogue: Catalogue, item: int) -> str | None:
    users, likes = catalogue.users[item], catalogue.likes[item]
    if likes < users:
        return f"This was liked by {likes:,.0f} of the {wording.counted(users, 'user')} who had it."
    return f"This has been chosen by {wording.counted(users, 'user')}." if users else None
