"""A group as its members."""

from dataclasses import replace

import numpy as np

from ..data import Groups, Index, Lists


def alone(index: Index, groups: Groups) -> Groups:
    """Each member as a group of one, who asks what their group asked."""
    users = groups.members.items
    ids = [index.group_of([user]) if user >= 0 else -1 for user in users.tolist()]
    return replace(
        groups.take(groups.members.owners()),
        members=Lists(users, np.arange(len(users) + 1)),
        ids=np.array(ids, np.int64),
    )
