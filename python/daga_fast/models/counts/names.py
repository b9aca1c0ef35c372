"""The counts by name, and the families that an explanation speaks of."""

from torch import Tensor

from ...ops.counts import PLAIN_COUNTS, SITUATION_COUNTS

NAMES = [*PLAIN_COUNTS, *SITUATION_COUNTS]
FADED = ("recent_member_visits", "recent_overlap", "recent_own_visits", "item_recent_visits")

# A count in no family is about the request, and the same for all its items.
FAMILIES = {
    "members": (
        *("members_with_item", "share_of_members", "focused_members", "member_visits"),
        *("members_in_company", "visits_in_company", "share_in_company"),
    ),
    "own": ("own_visits", "recent_own_visits"),
    "similar_groups": (
        *("overlapping_groups", "close_groups", "focused_groups", "closest_group", "subgroups"),
        "recent_overlap",
    ),
    "related": (
        *("groups_like_own", "nearest_like_own", "users_like_own", "users_like_members"),
        *("nearest_like_members", "focused_like_own", "regressed_own", "users_like_recent"),
    ),
    "popular": (
        "item_users",
        "item_groups",
        "item_visits",
        "item_recent_visits",
        "item_all_visits",
        "item_age",
    ),
    "recent": (
        *("recent_member_visits", "members_today", "members_this_week", "members_this_season"),
        *("members_freshness", "last_item"),
    ),
    "follows": ("follows_last", "visits_after_last", "beside_recent", "lift_after_this_pause"),
    "companions": ("companions_today",),
    "trending": (
        *("trend_now", "trend_today", "trend_this_week", "trend_this_season", "item_freshness"),
    ),
    "hour": (
        *("members_at_this_hour", "visits_at_this_hour", "share_at_this_hour"),
        *("share_at_this_week_slot", "share_on_this_day"),
    ),
    "near": ("close_to_here", "close_to_recent"),
    "usual_area": ("close_to_usual", "in_usual_area"),
    "context": ("visits_in_context", "lift_in_context", "members_in_context"),
}

_SEEN = [NAMES.index("members_with_item"), NAMES.index("own_visits")]


def is_seen(counts: Tensor) -> Tensor:
    """Whether the group or a member has had each candidate."""
    return counts[:, _SEEN].sum(1) > 0
