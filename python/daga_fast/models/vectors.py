"""The vectors that models have learned for users, groups and items."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data import Groups, Index, Lists
from ..data.ids import sample
from ..errors import InputError
from .blend import Blend
from .daga.members import Average, LeastMisery, MostPleasure
from .daga.model import DagaModel
from .daga.tables import member_bags
from .id_tables import IdKind, ids_of
from .interfaces import Model
from .rivals.agree import Agree
from .rivals.groupim import GroupIM

_WHICH_HAVE = (
    "daga, daga-paper, groupim and agree have them, as has daga-plus where it kept its network "
    "(setting `epochs` makes sure of that)"
)


@torch.no_grad()
def vectors(
    model: Model, index: Index, kind: IdKind, names: list[str] | None, *, model_name: str
) -> pd.DataFrame:
    """A row for each of `names`, or else for every id of the kind."""
    ids = ids_of(index)[kind]
    names = list(ids.lookup) if names is None else names
    if unknown := [name for name in names if name not in ids.lookup]:
        raise InputError(f"unknown {kind}: {sample(unknown)}")
    numbers = np.array([ids.lookup[name] for name in names], np.int64)
    starts = range(0, len(numbers), model.batch_groups)
    parts = [_vectors(model, index, kind, numbers[i : i + model.batch_groups]) for i in starts]
    rows = [part.float().cpu().numpy() for part in parts if part is not None]
    if len(rows) < len(parts):
        raise InputError(f"{model_name} has no vectors for {kind}; {_WHICH_HAVE}")
    labels = pd.Index(names, name=kind.removesuffix("s"), dtype=object)
    return pd.DataFrame(np.concatenate(rows) if rows else None, index=labels)


def _vectors(model: Model, index: Index, kind: IdKind, numbers: np.ndarray) -> Tensor | None:
    def asking() -> Groups:
        """A user asks as a group of one."""
        if kind == "groups":
            return index.groups(numbers)
        return Groups(Lists(numbers, np.arange(len(numbers) + 1)), np.full(len(numbers), -1))

    rows = model.tensor(numbers)
    match model:
        case Blend():
            return None if model.daga is None else _vectors(model.daga, index, kind, numbers)
        case DagaModel() if kind == "items":
            return _weight(model.network.item_tables[-1])[rows]
        case GroupIM() if kind == "items":
            return model.item_table[rows]
        case DagaModel() | GroupIM():
            return model.scores(index, asking()).x
        case Average() | LeastMisery() | MostPleasure() if kind == "items":
            return _weight(model.network.item_tables[0])[rows]
        case Average() | LeastMisery() | MostPleasure() if kind == "users":
            bags, _ = member_bags(model.network, index, asking())
            return model.network.user_predictor(model.network.attend_alone(bags))
        case Agree():
            return model.get_parameter(kind)[rows]
    state = model.state_dict()
    tables = [state[name][rows] for name, of in model.id_tables.items() if of == kind]
    return torch.cat([table.reshape(len(rows), -1) for table in tables], 1) if tables else None


def _weight(layer: Any) -> Tensor:
    return layer.weight
