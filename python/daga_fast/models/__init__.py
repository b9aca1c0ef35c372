"""The models, by name."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..data import Dataset
from ..default_dtype import float32_by_default
from ..errors import InputError
from ..settings import changed
from .baselines import Popular, Recent, Usual, Votes
from .blend import Blend, BlendSettings
from .counts.ranker import Counts
from .counts.settings import CountsSettings
from .daga.members import Average, LeastMisery, MostPleasure
from .daga.model import DagaModel
from .daga.settings import PAPER, DagaSettings
from .interfaces import Model, NoSettings, Ranker, Rater
from .own import Choice, default_settings, name_of
from .personal.ease import Ease, EaseSettings
from .personal.ranker import Personal, PersonalSettings
from .personal.rated import PersonalRatings, PersonalRatingsSettings
from .ratings.paper import RatingModel, RatingSettings
from .ratings.plus import RatingPlus, RatingPlusSettings
from .rivals.agree import Agree, AgreeSettings
from .rivals.groupim import GroupIM, GroupIMSettings

__all__ = ["MODELS", "Model", "Ranker", "Rater"]


class Preset(NamedTuple):
    kind: type[Model]
    settings: Any


MODELS = {
    "daga-plus": Preset(Blend, BlendSettings()),
    "counts": Preset(Counts, CountsSettings()),
    "daga": Preset(DagaModel, DagaSettings(input_dropout=0.25, dropout=0.1)),
    "daga-paper": Preset(DagaModel, PAPER),
    "ca-mcgrs": Preset(RatingPlus, RatingPlusSettings()),
    "ca-mcgrs-paper": Preset(RatingModel, RatingSettings()),
    "groupim": Preset(GroupIM, GroupIMSettings()),
    "agree": Preset(Agree, AgreeSettings()),
    "personal": Preset(Personal, PersonalSettings()),
    "personal-ratings": Preset(PersonalRatings, PersonalRatingsSettings()),
    "ease": Preset(Ease, EaseSettings()),
    "popular": Preset(Popular, NoSettings()),
    "votes": Preset(Votes, NoSettings()),
    "usual": Preset(Usual, NoSettings()),
    "recent": Preset(Recent, NoSettings()),
    "average": Preset(Average, DagaSettings()),
    "least-misery": Preset(LeastMisery, DagaSettings()),
    "most-pleasure": Preset(MostPleasure, DagaSettings()),
}


def default_model(data: Dataset, settings: Iterable[str] = ()) -> str:
    """The one that suits the data, and has the `settings` that the caller named."""
    rated = len(data.group_ratings) > 0
    if not data.protocol.users_as_groups:
        by_ratings = data.group_items.empty or (rated and (data.criteria or data.contexts))
        return "ca-mcgrs" if by_ratings else "daga-plus"
    if rated:
        return "personal-ratings"
    if data.timed:
        return "daga-plus"
    named = set(settings)
    of_daga = named - set(setting_names("personal")) and named <= set(setting_names("average"))
    return "average" if of_daga else "personal"


def preset(name: Choice) -> Preset:
    if not isinstance(name, str):
        return Preset(name, default_settings(name, MODELS))
    if name not in MODELS:
        raise InputError(f"there is no model {name!r}; choose from {', '.join(MODELS)}")
    return MODELS[name]


def setting_names(name: Choice) -> list[str]:
    return [field.name for field in dataclasses.fields(preset(name).settings)]


def settings_for(name: Choice, changes: Mapping[str, Any]) -> Any:
    """A model's settings with `changes`, checked."""
    return changed(preset(name).settings, changes, unknown=f"{name_of(name)} has no setting")


@float32_by_default()
def build(name: Choice, data: Dataset, changes: Mapping[str, Any]) -> Model:
    return preset(name).kind(data, settings_for(name, changes))
