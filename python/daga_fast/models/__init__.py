"""The models, by name."""

import dataclasses
import difflib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import InputError
from .base import Model, NoSettings
from .baselines import Popular, Usual, Votes
from .counts.model import DagaPlus, DagaPlusSettings
from .daga.model import Average, DagaModel, LeastMisery, MostPleasure
from .daga.network import PAPER, DagaSettings
from .ratings.paper import RatingModel, RatingSettings
from .ratings.plus import RatingPlus, RatingPlusSettings


class Preset(NamedTuple):
    kind: type[Model]
    settings: Any


MODELS = {
    "daga-plus": Preset(DagaPlus, DagaPlusSettings()),
    "daga": Preset(DagaModel, DagaSettings()),
    "daga-paper": Preset(DagaModel, DagaSettings(**PAPER)),
    "ca-mcgrs": Preset(RatingPlus, RatingPlusSettings()),
    "ca-mcgrs-paper": Preset(RatingModel, RatingSettings()),
    "popular": Preset(Popular, NoSettings()),
    "votes": Preset(Votes, NoSettings()),
    "usual": Preset(Usual, NoSettings()),
    "average": Preset(Average, DagaSettings()),
    "least-misery": Preset(LeastMisery, DagaSettings()),
    "most-pleasure": Preset(MostPleasure, DagaSettings()),
}


def preset(name: str) -> Preset:
    if name not in MODELS:
        raise InputError(f"there is no model {name!r}; choose from {', '.join(MODELS)}")
    return MODELS[name]


def setting_names(name: str) -> list[str]:
    return [field.name for field in dataclasses.fields(preset(name).settings)]


def settings_for(name: str, changes: Mapping[str, Any]) -> Any:
    """A model's settings with `changes`, checked."""
    defaults, names = preset(name).settings, setting_names(name)
    for setting, value in changes.items():
        if setting not in names:
            close = difflib.get_close_matches(setting, names, 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise InputError(f"{name} has no setting {setting!r}{hint}")
        kind = type(getattr(defaults, setting))
        if type(value) is not kind and not (kind is float and isinstance(value, int | float)):
            raise InputError(f"{setting} must be of type {kind.__name__}, not {value!r}")
        if kind in (int, float) and not 0 <= value < math.inf:
            raise InputError(f"{setting} must be 0 or more, not {value}")
    return dataclasses.replace(defaults, **changes)
