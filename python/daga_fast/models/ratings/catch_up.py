"""What ratings that came after training change, without training again."""

import numpy as np
from scipy.sparse import csr_array

from ...data import Lists
from ...data.rows import Rows
from .mixed import MixedModel
from .ridge import by_owner, design, solve

# Weaker than the mixed model's, since nothing else speaks for a new item or a new group.
_BIAS_PENALTY, _TASTE_PENALTY, _PAIR_PENALTY = 5.0, 1.5, 1.0


class CatchUp:
    """A ridge on the errors of the `late` rows. The other rows count with no error, so that one
    new rating moves a much-rated item less than a new one."""

    def __init__(
        self, linear: MixedModel, rows: Rows, errors: np.ndarray, late: np.ndarray, *, pairs: bool
    ) -> None:
        """With `pairs`, a late rating also counts for its own group and item."""
        self._linear = linear
        self._groups, self._items = rows.group_ids.max() + 1, rows.item.max() + 1
        own = late & pairs
        self._pairs = Lists.of_pairs(
            rows.group_ids[own], rows.item[own], (self._groups, self._items)
        )
        self._weights = solve(self._design(rows), errors * late[:, None])

    def __call__(self, rows: Rows) -> np.ndarray:
        """[rows, a change for each column of the errors]"""
        return self._design(rows) @ self._weights

    def _design(self, rows: Rows) -> csr_array:
        groups, (_, places) = rows.group_ids, self._linear.traits(rows.item)
        pair = self._pairs.find(groups, rows.item)
        return design(
            (by_owner(groups, self._groups), _BIAS_PENALTY),
            (by_owner(rows.item, self._items), _BIAS_PENALTY),
            (by_owner(groups, self._groups, places), _TASTE_PENALTY),
            (by_owner(pair, len(self._pairs.items) + 1), _PAIR_PENALTY),
        )
