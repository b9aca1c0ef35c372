"""Settings and options: the one place where a caller's values are checked against their types."""

import dataclasses
import difflib
import re
import sys
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, get_type_hints

import msgspec

from .errors import InputError

Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Size = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Seed = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]

# msgspec's words for what it expected, and ours.
_PLAIN_WORDS = {
    r"Expected `\w+` >= 0(\.0)?$": "must be 0 or more",
    r"Expected `\w+` >= (\S+)$": r"must be at least \1",
    r"Expected `\w+` <= \S+$": "is too large",
    r"Expected `\w+` < (\S+)$": r"must be below \1",
    r"Expected `(.+?)`, got .*": r"must be of type \1",
    r"Invalid enum value .*": "must be one of {choices}",
}


def checked(name: str, value: object, kind: Any) -> Any:
    """`value` as the type `kind`. NumPy's and torch's numbers count as numbers; text does not."""
    try:
        return msgspec.convert(msgspec.to_builtins(value, enc_hook=_python_value), kind)
    except (msgspec.ValidationError, TypeError) as error:
        cause = str(error).partition(" - at ")[0]
        for theirs, ours in _PLAIN_WORDS.items():
            cause = re.sub(theirs, ours, cause)
        choices = getattr(msgspec.inspect.type_info(kind), "values", ())
        cause = cause.replace("{choices}", ", ".join(map(str, choices)) or "the documented values")
        raise InputError(f"{name} {cause}, not {repr(value)[:80]}") from None


def changed[T](defaults: T, changes: Mapping[str, Any], *, unknown: str) -> T:
    """A dataclass of settings with `changes`, each checked against its field's type.

    `unknown` starts the message for a name that is no field, as in "daga has no setting".
    """
    kinds = get_type_hints(type(defaults), include_extras=True)
    for name in changes:
        if name not in kinds:
            close = difflib.get_close_matches(str(name), kinds, n=1)
            listed = ", ".join(kinds) or "none"
            hint = f"did you mean {close[0]!r}?" if close else f"it has {listed}"
            raise InputError(f"{unknown} {name!r}; {hint}")
    values = {name: checked(name, value, kinds[name]) for name, value in changes.items()}
    return dataclasses.replace(defaults, **values)  # type: ignore[type-var]


def literal(text: str) -> Any:
    """A setting typed on a command line: a TOML value, or else the text itself."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _python_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"cannot be a {type(value).__name__}")
    return value.tolist()
