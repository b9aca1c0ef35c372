"""A warm start: an earlier model's weights in a new one, and the short training that follows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ..data import Dataset
from ..data.ids import Ids
from ..errors import InputError
from .blend import Blend
from .daga.members import Average, LeastMisery, MostPleasure
from .daga.model import DagaModel
from .daga.warm import warm_schedule
from .id_tables import IdKind
from .interfaces import Model
from .personal.ease import Ease
from .personal.ranker import Personal
from .personal.rated import PersonalRatings
from .phases import SMALL_EFFORT, Fit, Job, Phase, continued
from .ratings.paper import RatingModel
from .ratings.plus import RatingPlus
from .rivals.agree import Agree
from .rivals.groupim import GroupIM


class Matches:
    """For each id of the new data, its number in the earlier data, or -1."""

    def __init__(self, data: Dataset, earlier: Dataset) -> None:
        self.ids: dict[IdKind, np.ndarray] = {
            "users": numbers_in(earlier.users, data.users),
            "groups": numbers_in(earlier.groups, data.groups),
            "items": numbers_in(earlier.items, data.items),
        }
        self.contexts = [
            numbers_in(Ids(earlier.contexts.get(name, ())), Ids(values))
            for name, values in data.contexts.items()
        ]


def numbers_in(known: Ids, ids: Ids) -> np.ndarray:
    return np.array([known.lookup.get(name, -1) for name in ids.names.tolist()], np.int64)


def take_over(model: Model, earlier: Model, matches: Matches) -> None:
    """Copies what `earlier` learned by descent. What is solved in closed form is solved anew."""
    match model, earlier:
        case Blend(), Blend():
            take_over(model.counts, earlier.counts, matches)
            if earlier.daga is not None:
                take_over(model.with_network(float(earlier.weight)), earlier.daga, matches)
        case PersonalRatings(), PersonalRatings():
            take_over(model.choices, earlier.choices, matches)
            take_over(model.ratings, earlier.ratings, matches)
        case RatingModel(), RatingModel():
            _copy(model.network, earlier.network, {"embedding": _tokens(model, earlier, matches)})
        case Personal(), Personal():
            _copy(model.network, earlier.network, {})
        case Ease(), Ease():
            pass
        case _:
            tables = _id_tables(model)
            _copy(model, earlier, {name: matches.ids[kind] for name, kind in tables.items()})


def warm_phases(model: Model, job: Job, effort: float) -> Iterable[Phase]:
    """About the share `effort` of the model's training."""
    match model:
        case Blend():
            return model.warm_phases(job, effort)
        case DagaModel():
            return warm_schedule(model, job, effort)
        case RatingPlus() if effort <= SMALL_EFFORT and not job.is_scheduled:
            return [next(model.phases(job))]  # the linear part; its network knows no ids
        case Agree():  # whose start marks the users that it trains
            return [replace(continued(p, job, effort), start=p.start) for p in model.phases(job)]
    return _all_continued(model, job, effort)


def _all_continued(model: Model, job: Job, effort: float) -> Iterator[Phase]:
    for phase in model.phases(job):
        yield phase if isinstance(phase, Fit) else continued(phase, job, effort)


def _id_tables(model: Model) -> Mapping[str, IdKind]:
    match model:
        case DagaModel() | Average() | LeastMisery() | MostPleasure():
            tables = ("network.history", "network.item_tables.")
            names = (name for name in model.state_dict() if name != "network.history_bias")
            return {name: "items" for name in names if name.startswith(tables)}
        case GroupIM():
            return {"history": "items", "item_table": "items"}
        case Agree():
            return {
                "users": "users",
                "trained_users": "users",
                "groups": "groups",
                "items": "items",
            }
    return model.id_tables


def _tokens(model: RatingModel, earlier: RatingModel, matches: Matches) -> np.ndarray:
    """The earlier row of each row of CA-MCGRS's embedding. A field's unknown comes first."""
    starts, limits = earlier.network.starts.tolist(), earlier.network.limits.tolist()
    numeric = len(starts) - len(limits)
    group_sizes = np.arange(limits[2])
    fields = [matches.ids["groups"], matches.ids["items"], group_sizes]
    fields += [*matches.contexts[: model.contexts], *[np.arange(1)] * numeric]
    if len(fields) != len(starts):
        raise InputError("its network reads other contexts")
    rows = [
        np.append(start - 1, np.where((old >= 0) & (old < limit), start + old, -1))
        for old, start, limit in zip(fields, starts, [*limits, *[1] * numeric], strict=True)
    ]
    return np.concatenate(rows)


@torch.no_grad()
def _copy(module: nn.Module, earlier: nn.Module, sources: Mapping[str, np.ndarray]) -> None:
    """`sources` has the earlier row of each row of the tables by id. Other rows stay as drawn."""
    state, learned = module.state_dict(), earlier.state_dict()
    if different := sorted(state.keys() ^ learned.keys()):
        raise InputError(f"only one of the two has the weights {different[0]}")
    for name, new in state.items():
        old, rows = learned[name].to(new.device), sources.get(name)
        fits = old.shape == new.shape if rows is None else old.shape[1:] == new.shape[1:]
        if not fits:
            raise InputError(f"its {name} has the shape {list(old.shape)}, not {list(new.shape)}")
        if rows is None:
            new.copy_(old)
        else:
            kept = np.flatnonzero((rows >= 0) & (rows < len(old)))
            new[kept] = old[rows[kept]]
