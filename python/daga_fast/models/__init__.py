"""The models, by name."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import InputError
from ..settings import changed
from .base import Model, NoSettings
from .baselines import Popular, Usual, Votes
from .counts.model import DagaPlus, DagaPlusSettings
from .daga.model import Average, DagaModel, LeastMisery, MostPleasure
from .daga.settings import PAPER, DagaSettings
from .ratings.paper import RatingModel, RatingSettings
from .ratings.plus import RatingPlus, RatingPlusSettings


class Preset(NamedTuple):
    kind: type[Model]
    settings: Any


MODELS = {
    "daga-plus": Preset(DagaPlus, DagaPlusSettings()),
    "daga": Preset(DagaModel, DagaSettings()),
    "daga-paper": Preset(DagaModel, PAPER),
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
    return changed(preset(name).settings, changes, unknown=f"{name} has no setting")
