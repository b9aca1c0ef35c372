"""A user's own class, wherever a model's name may stand."""

import dataclasses
import inspect
from collections.abc import Container
from typing import Any

from ..errors import InputError
from .interfaces import Model, Ranker, Rater

Choice = str | type[Model]


def name_of(model: Choice) -> str:
    return model if isinstance(model, str) else model.__name__


def default_settings(kind: Any, taken_names: Container[str]) -> Any:
    """Of a class that is fit to be trained."""
    if not (isinstance(kind, type) and issubclass(kind, Ranker | Rater)):
        raise InputError(
            "model must be a name, or a class that derives from daga_fast.Ranker or "
            f"daga_fast.Rater, not {repr(kind)[:80]}"
        )
    name = kind.__name__
    if name in taken_names:
        raise InputError(f"{name} is the name of a built-in model; give your class another")
    if inspect.isabstract(kind):
        raise InputError(f"{name} must define {' and '.join(sorted(kind.__abstractmethods__))}")
    if kind.forward is Model.forward and kind.scores is Model.scores:
        raise InputError(f"{name} must define forward")
    try:
        return dataclasses.replace(kind.Settings())
    except TypeError as error:
        raise InputError(
            f"{name}.Settings must be a dataclass with a default for every field"
        ) from error


def saved_choice(saved: Any, given: Choice | None, built_in: Container[str]) -> Choice:
    """What builds the model that a folder names. A folder's text never leads to an import."""
    if given is not None and name_of(given) != saved:
        raise InputError(f"the folder holds the model {saved!r}, not {name_of(given)!r}")
    if isinstance(saved, str) and saved not in built_in and not isinstance(given, type):
        raise InputError(
            f"there is no model {saved[:80]!r} built in, and a folder holds no code; if it is a "
            "class of your own, pass it: Recommender.load(path, model=ThatClass)"
        )
    return given or saved
