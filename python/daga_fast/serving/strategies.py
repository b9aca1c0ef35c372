"""How a request turns its members' own scores into the group's."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from ..data import Groups, Index
from ..data.ids import sample, text
from ..errors import InputError
from ..models import Model
from ..models.wording import person
from ..settings import Amount, checked
from .members import MemberScores
from .query import Query

Name = Literal["group", "average", "least-misery", "most-pleasure", "fair"]


@dataclass(frozen=True)
class Strategy:
    name: str
    weights: dict[str, float]  # by member; those left out count 1
    built_in: bool  # the model's own scores for a group are this strategy's

    @classmethod
    def of(cls, model: Model, index: Index, query: Query) -> Self:
        """What the query asks for, checked, or else the default."""
        protocol, weights = index.protocol, _checked_weights(query.weights)
        usual = "average" if protocol.users_as_groups else "group"
        default = model.own_strategy or protocol.default_strategy or usual
        if query.strategy is None:
            name = "average" if weights and default == "group" else default
        else:
            name = checked("strategy", query.strategy, Name)
        if name == "group" and weights:
            raise InputError("the strategy group weighs members by itself; weights need another")
        if name == "group" and name not in (usual, protocol.default_strategy):
            raise InputError(
                "the strategy group is learned from group events, and the training data had none; "
                "choose average, least-misery, most-pleasure or fair"
            )
        return cls(name, weights, not weights and name in ("group", model.own_strategy))

    def member_weights(self, index: Index, group: Groups) -> np.ndarray:
        """The weight of each member of one group. The largest is 1."""
        users = group.members.items.tolist()
        if not users:
            raise InputError(
                f"the strategy {self.name} needs members, and the group has none known"
            )
        weights = np.array([self.weights.get(person(index, user), 1.0) for user in users])
        if not weights.any():
            raise InputError("every known member has the weight 0")
        return weights / weights.max()

    def require_among(self, names: Container[str], who: str) -> None:
        if strangers := [name for name in self.weights if name not in names]:
            raise InputError(f"weights name {sample(strangers)}, who are not among {who}")

    def combined(self, members: MemberScores, weights: np.ndarray) -> np.ndarray:
        """The group's score for every item. `fair` chooses its own list, and scores as `average`.

        For the lowest and the highest score, a weight below 1 moves a member's score towards the
        mean, where it no longer decides anything.
        """
        mean = np.sum([weights[some] @ scores for some, scores in members], 0) / weights.sum()
        if self.name in ("average", "fair"):
            return mean
        extreme = np.min if self.name == "least-misery" else np.max
        shares = weights[:, None]
        found = [extreme(shares[m] * scores + (1 - shares[m]) * mean, 0) for m, scores in members]
        return extreme(found, 0)

    def deciding(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each column of scores [members, items], the member who did most for its score."""
        pulls = weights[:, None] * (scores - np.average(scores, 0, weights))
        if self.name == "least-misery":
            pulls = -pulls
        return np.where(weights[:, None] > 0, pulls, -np.inf).argmax(0)


def _checked_weights(weights: Mapping[object, float] | None) -> dict[str, float]:
    if weights is None:
        return {}
    if not isinstance(weights, Mapping):
        raise InputError("weights must map members to numbers, as {'ann': 2}")
    named = {text(n): checked(f"the weight of {text(n)!r}", w, Amount) for n, w in weights.items()}
    if len(named) < len(weights):
        raise InputError("weights name one member twice")
    return named
