"""The JSON that the routes take and give. The OpenAPI document is made from these types."""

from typing import Annotated, Any

import msgspec

from ..errors import InputError
from ..serving.filters import Filters
from ..serving.query import Query
from ..serving.requests import Request

Id = str | int | float
Tables = dict[str, list[dict[str, Any]]]


class Question(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    members: list[Id] | Id | None = None
    group: Id | None = None
    newcomers: list[list[Id] | dict[str, float]] = []
    context: dict[str, Id | bool] | None = None
    time: str | float | None = None
    near: tuple[float, float] | str | None = None
    strategy: str | None = None
    weights: dict[str, float] | None = None
    explain: bool = False

    def request(self) -> Request:
        members: Any = self.members
        return Request.of_one(members, self.group, self.newcomers)

    def query(self, **more: Any) -> Query:
        weights: Any = self.weights
        return Query(
            context=self.context,
            time=self.time,
            near=self.near,
            strategy=self.strategy,
            weights=weights,
            **more,
        )


class Recommend(Question, kw_only=True):
    """The arguments of `Recommender.recommend`."""

    k: Annotated[int, msgspec.Meta(ge=1)] = 10
    allow: list[Id] | Id | None = None
    exclude: list[Id] | Id | None = None
    where: list[str] | dict[str, Any] | str = []
    new_items_only: bool | None = None

    def filters(self) -> Filters:
        allow: Any = self.allow
        exclude: Any = self.exclude
        return Filters(allow=allow, exclude=exclude, where=self.where)


class Score(Question, kw_only=True):
    """The arguments of `Recommender.score`."""

    items: list[Id] | Id


class Item(msgspec.Struct):
    """With `explain`, it has a reason, the members' scores and the evidence."""

    item: str
    score: float | None
    title: str | msgspec.UnsetType | None = msgspec.UNSET
    reason: str | msgspec.UnsetType = msgspec.UNSET
    member_scores: dict[str, float] | msgspec.UnsetType = msgspec.UNSET
    evidence: dict[str, float] | msgspec.UnsetType = msgspec.UNSET


class Answer(msgspec.Struct):
    """What `daga-fast recommend --json` prints."""

    items: list[Item]
    unknown_members: list[str]
    unknown_items: list[str] | msgspec.UnsetType = msgspec.UNSET
    fallback: str | msgspec.UnsetType = msgspec.UNSET
    member_weights: dict[str, list[float]] | msgspec.UnsetType = msgspec.UNSET
    warnings: list[str] | msgspec.UnsetType = msgspec.UNSET


class Receipt(msgspec.Struct, omit_defaults=True):
    """The rows of each table that are now on the disk and in every later answer."""

    stored: dict[str, int]
    warnings: list[str] = []


class Health(msgspec.Struct):
    status: str
    model: str


class Error(msgspec.Struct):
    error: str


def decoded[T](body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        raise InputError(f"the body is not as expected: {str(error)[:300]}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the body is not JSON in UTF-8: {str(error)[:300]}") from None
