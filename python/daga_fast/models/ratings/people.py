"""People's own ratings, whichever table holds them."""

import numpy as np
import pandas as pd

from ...data import Groups, Index, Lists

_REPEATS = 0.05  # the share of ratings that repeat a pair, from which people count as returning


def own_ratings(index: Index) -> pd.DataFrame:
    """With users as the owners. Without group events, they are stored as groups of one."""
    data = index.data
    if not data.protocol.users_as_groups or data.group_ratings.empty:
        return data.user_ratings
    alone = data.group_ratings[data.members.sizes[data.group_ratings["owner"]] == 1]
    alone = alone.assign(owner=data.members.items[data.members.offsets[alone["owner"]]])
    return pd.concat([alone, data.user_ratings]) if len(data.user_ratings) else alone


def mean_ratings(index: Index) -> Lists:
    """Each user's rated items, with their mean rating of each."""
    table = index.cached(own_ratings)
    owners, items = table["owner"].to_numpy(), table["item"].to_numpy()
    rated = Lists.of_pairs(owners, items, (len(index.user_ids), index.items))
    totals = np.bincount(rated.find(owners, items), table.get("rating"), len(rated.items))
    return rated.with_values((totals / np.asarray(rated.values)).astype(np.float32))


def member_ratings(index: Index, groups: Groups) -> Lists:
    """For each member, as `mean_ratings`. A newcomer's item that came with no rating has NaN."""
    users = groups.members.items
    known = index.cached(mean_ratings).take(users.clip(min=-1))
    if groups.newcomers is None:
        return known
    ratings = groups.newcomer_ratings
    if ratings is None:
        ratings = np.full(len(groups.newcomers.items), np.nan, np.float32)
    rows = np.where(users < 0, len(users) - 1 - users, np.arange(len(users)))
    return Lists.joined([known, groups.newcomers.with_values(ratings)]).take(rows)


def rated_by_members(index: Index, groups: Groups) -> Lists:
    """For each group, the items that any member has rated. An item may stand several times."""
    rated = member_ratings(index, groups)
    return Lists(rated.items, rated.offsets[groups.members.offsets])


def _people_return(index: Index) -> bool:
    distinct = len(index.cached(mean_ratings).items)
    return distinct < (1 - _REPEATS) * len(index.cached(own_ratings))


def already_rated(index: Index, groups: Groups) -> Lists:
    """What is never recommended to each group: the items that it has rated itself. Without group
    events they are those of any member, unless people often rate an item again."""
    if not index.protocol.users_as_groups:
        return index.rated.take(groups.ids)
    if index.cached(_people_return):
        return Lists.of([[]] * len(groups))
    return rated_by_members(index, groups)
