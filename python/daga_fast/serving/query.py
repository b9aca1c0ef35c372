"""What a call asks for, apart from who it is for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .filters import Filters


@dataclass(frozen=True)
class Query:
    """As the caller gave it. `Recommender.recommend` describes each field."""

    context: Mapping[str, object] | None = None
    time: object = None
    near: object = None
    strategy: str | None = None
    weights: Mapping[object, float] | None = None
    filters: Filters = field(default_factory=Filters)
    new_items_only: bool = False
