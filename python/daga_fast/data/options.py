"""How a caller wants a data set read and split."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from ..errors import InputError
from ..settings import Seed, Share, changed

COLUMNS = (
    *("group", "user", "item", "time", "booking", "split", "rating", "members", "friend"),
    *("latitude", "longitude"),
)


@dataclass(frozen=True)
class DataOptions:
    """docs/data.md describes each option."""

    columns: dict[str, str] = field(default_factory=dict)
    criteria: list[str] | None = None
    contexts: list[str] | None = None
    time_format: str | None = None
    encoding: str | None = None
    split: Literal["auto", "time", "group", "event"] = "auto"
    held_out: list[Share] | None = None
    split_seed: Seed = 0
    copies: Literal["auto", "all", "one", "none"] = "auto"
    individual_histories: bool = True

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """From a caller's or a file's values, checked. None stands for the default."""
        given = {name: value for name, value in options.items() if value is not None}
        return changed(cls(), given, unknown="the data has no option")

    @property
    def shares(self) -> list[float]:
        """The shares of validation and of test."""
        return [0.1, 0.1] if self.held_out is None else self.held_out

    def with_defaults(self, **defaults: Any) -> Self:
        """With a data set's own choices for the options that the caller left open."""
        return replace(self, **{n: v for n, v in defaults.items() if getattr(self, n) is None})

    def __post_init__(self) -> None:
        if unknown := set(self.columns) - set(COLUMNS):
            raise InputError(f"{unknown.pop()!r} is none of the columns {', '.join(COLUMNS)}")
        if len(self.shares) != 2 or sum(self.shares) >= 1:
            raise InputError("held_out is the validation and test shares, together below 1")
