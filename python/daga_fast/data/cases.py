"""Group visits as questions with their answers."""

import numpy as np

from .additions import Columns
from .dataset import Dataset
from .graph import contexts_of
from .groups import Groups
from .lists import Lists


def cases_of(data: Dataset, visits: Columns, *, each_visit: bool = False) -> tuple[Groups, Lists]:
    """Each group, once for each context that it was in, with the distinct items that it visited.

    With `each_visit`, every visit is a case of its own, at its time.
    """
    owners, contexts = visits["owner"], contexts_of(visits, len(data.contexts))
    first = case = np.arange(len(owners))
    if not each_visit and contexts is None:
        _, first, case = np.unique(owners, return_index=True, return_inverse=True)
    elif not each_visit:
        keys = np.column_stack([owners, np.asarray(contexts)])
        _, first, case = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    groups = Groups(
        data.members.take(owners[first]),
        owners[first].astype(np.int64),
        contexts=None if contexts is None else contexts[first],
        times=visits.get("time") if each_visit else None,
    )
    return groups, Lists.of_pairs(case.ravel(), visits["item"], (len(first), len(data.items)))
