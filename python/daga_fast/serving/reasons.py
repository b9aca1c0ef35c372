"""Why a group gets its items: the model's evidence, and one true sentence from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from ..data import Groups, Index, Lists
from ..models import Model, wording
from ..models.interfaces import Explanation
from ..models.members import alone
from ..models.scores import row_blocks

_PROBES = 128  # of the members' items, which are tried for the one that an item goes with

Evidence = dict[str, float]


def explained(
    model: Model, index: Index, group: Groups, items: np.ndarray, within: Groups | None = None
) -> Explanation:
    """The model's explanation for one group, always with reasons. If the group is one member
    `within` a larger one, the others who have had an item are named too."""
    explanation = model.explain(index, group, items)
    if explanation.reasons is not None:
        return explanation
    facts = _Facts(model, index, group, items, within or group)
    effects: Sequence[dict[str, float] | None] = explanation.effects or [None] * len(items)
    reasons = [
        _reason(_Case(facts, place, evidence), moved)
        for place, (evidence, moved) in enumerate(zip(explanation.evidence, effects, strict=True))
    ]
    return replace(explanation, reasons=reasons)


def explained_by_members(
    model: Model, index: Index, group: Groups, items: np.ndarray, deciding: np.ndarray
) -> Explanation:
    """Each item as it is explained to the member whose own score did most for it."""
    members = alone(index, group)
    evidence: dict[int, Evidence] = {}
    reasons: dict[int, str] = {}
    for member in np.unique(deciding):
        places = np.flatnonzero(deciding == member)
        own = explained(model, index, members.take(np.array([member])), items[places], within=group)
        evidence.update(zip(places.tolist(), own.evidence, strict=True))
        reasons.update(zip(places.tolist(), own.reasons or (), strict=True))
    order = range(len(items))
    return Explanation([evidence[i] for i in order], reasons=[reasons[i] for i in order])


class _Facts:
    """About one group and the items that are explained to it."""

    def __init__(
        self, model: Model, index: Index, group: Groups, items: np.ndarray, everyone: Groups
    ) -> None:
        self.model, self.index, self.group, self.items = model, index, group, items
        self.histories = index.member_histories(group)
        had = index.member_histories(everyone)
        self._had, self._users = had.items, everyone.members.items[had.owners()]

    def who_has(self, item: int) -> list[int]:
        return self._users[self._had == item].tolist()

    @cached_property
    def lifts(self) -> tuple[np.ndarray, np.ndarray]:
        """Some of the members' items, and how much having each raises each explained item.

        The model itself is asked, about newcomers who have had one item or none, so this holds
        for a model that cannot tell what moved its scores.
        """
        had = self.histories
        _, entries = np.unique(had.items, return_index=True)
        spaced = entries[:: -(-len(entries) // _PROBES) or 1]
        entries = np.union1d(spaced, entries[np.isin(had.items[entries], self.items)])
        count = len(entries) + 1
        probes = replace(
            self.group.take(np.zeros(count, np.int64)),
            members=Lists(-1 - np.arange(count), np.arange(count + 1)),
            ids=np.full(count, -1),
            newcomers=replace(had, offsets=np.arange(len(had.items) + 1)).take(
                np.append(entries, -1)
            ),
            newcomer_ratings=None,
        )
        scores, parts = self.model.scores(self.index, probes), []
        for rows in row_blocks(count, self.index.items):
            dense = scores.dense(rows).cpu()
            if self.model.score_kind == "logit":
                dense = dense.log_softmax(1)
            parts.append(dense[:, self.items])
        found = torch.cat(parts).numpy()
        return had.items[entries], found[:-1] - found[-1]


@dataclass
class _Case:
    """Each family of evidence as a sentence about one item, or None if it has nothing true."""

    facts: _Facts
    place: int
    evidence: Evidence

    @property
    def item(self) -> int:
        return int(self.facts.items[self.place])

    def own(self) -> str | None:
        visits = self.evidence.get("own_visits")
        return f"This group has chosen this {wording.times(visits)} before." if visits else None

    def members(self) -> str | None:
        users = self.facts.who_has(self.item)
        if users and not self.evidence:
            probed, lifts = self.facts.lifts
            users = users if (lifts[probed == self.item, self.place] > 0).any() else []
        if not users:
            return None
        return f"{wording.people_have(self.facts.index, users)} chosen this before."

    def similar_groups(self) -> str | None:
        if not self.evidence.get("overlapping_groups"):
            return None
        return "A group with some of the same members has chosen this."

    def related(self) -> str | None:
        probed, lifts = self.facts.lifts
        others = np.where(probed == self.item, 0, lifts[:, self.place])
        if others.max(initial=0) <= 0:
            return None
        anchor = int(probed[others.argmax()])
        return wording.close_to(self.facts.index, anchor, self.facts.who_has(anchor)[0])

    def near(self) -> str | None:
        if (km := self.evidence.get("km_from_here")) is None:
            return None
        return f"This is {km:,.1f} km from the group's last known position."

    def popular(self) -> str | None:
        index = self.facts.index
        if visits := self.evidence.get("item_visits", index.group_popularity[self.item]):
            who = "People" if index.protocol.users_as_groups else "Groups"
            return f"{who} have chosen this {wording.times(visits)}."
        if users := self.evidence.get("item_users"):
            return f"This has been chosen by {wording.counted(users, 'user')}."
        return None


def _said_above(count: str, least: float, sentence: str) -> Callable[[_Case], str | None]:
    return lambda case: sentence if case.evidence.get(count, 0) > least else None


_FAMILIES: dict[str, Callable[[_Case], str | None]] = {
    "own": _Case.own,
    "members": _Case.members,
    "similar_groups": _Case.similar_groups,
    "recent": _said_above("members_this_week", 0.4, "A member has chosen this lately."),
    "follows": _said_above(
        "follows_last", 0, "People have chosen this right after what a member chose last."
    ),
    "companions": _said_above(
        "companions_today", 0.1, "Someone who has been out with a member chose this lately."
    ),
    "related": _Case.related,
    "near": _Case.near,
    "usual_area": _said_above("close_to_usual", 0, "This lies in the members' usual area."),
    "hour": _said_above("share_at_this_hour", 1, "This is chosen more than usual at this hour."),
    "context": _said_above("lift_in_context", 1, "This is chosen more than usual in this context."),
    "trending": _said_above("trend_this_week", 1, "People have been choosing this lately."),
    "popular": _Case.popular,
}


def _reason(case: _Case, effects: dict[str, float] | None) -> str:
    """The sentence of the family that raised the score most, of those that have one."""
    families = list(_FAMILIES)
    if effects is not None:
        raised = [name for name in families if effects.get(name, 0) > 0]
        families = [*sorted(raised, key=lambda name: -effects[name]), "popular"]
    elif case.evidence and not case.evidence.get("members_with_item"):
        families.remove("members")  # the model did not count them
    sentences = (_FAMILIES[name](case) for name in families)
    return next(filter(None, sentences), wording.NOTHING_KNOWN)
