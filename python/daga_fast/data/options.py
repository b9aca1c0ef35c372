"""How a caller wants a data set read and split."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from ..errors import InputError
from ..settings import Seed, Share, changed

COLUMNS = ("group", "user", "item", "time", "booking", "split", "rating", "members", "friend")


@dataclass(frozen=True)
class DataOptions:
    """docs/data.md describes each option."""

    columns: dict[str, str] = field(default_factory=dict)
    criteria: list[str] | None = None
    contexts: list[str] | None = None
    time_format: str | None = None
    split: Literal["auto", "time", "group", "event"] = "auto"
    held_out: list[Share] = field(default_factory=lambda: [0.1, 0.1])
    split_seed: Seed = 0
    copies: Literal["auto", "all", "one", "none"] = "auto"
    individual_histories: bool = True

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """From a caller's or a file's values, checked. None stands for the default."""
        given = {name: value for name, value in options.items() if value is not None}
        return changed(cls(), given, unknown="the data has no option")

    def __post_init__(self) -> None:
        if unknown := set(self.columns) - set(COLUMNS):
            raise InputError(f"{unknown.pop()!r} is none of the columns {', '.join(COLUMNS)}")
        if len(self.held_out) != 2 or sum(self.held_out) >= 1:
            raise InputError("held_out is the validation and test shares, together below 1")
