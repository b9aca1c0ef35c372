"""Each member's own scores, on a scale that all members share."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from ..data import Groups, Index
from ..models import Model
from ..models.members import alone
from ..models.scores import row_blocks
from ..runtime import raise_nan_score

# Log-chances below this are squeezed, so that they keep their order and do not all become zero.
_LOWEST_LOG = -600.0


class MemberScores:
    """Of the members of one group, a block of them at a time, as all may not fit in memory."""

    def __init__(self, model: Model, index: Index, group: Groups) -> None:
        self.kind, self.count = model.score_kind, len(group.members.items)
        self._scores = model.scores(index, alone(index, group))
        self._blocks = row_blocks(self.count, index.items)
        self._all = self._block(self._blocks[0]) if len(self._blocks) == 1 else None

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Some members, and their scores [members, items]."""
        for members in self._blocks:
            yield members, self._block(members) if self._all is None else self._all

    def of_items(self, items: np.ndarray) -> np.ndarray:
        """[members, items]"""
        return np.concatenate([scores[:, items] for _, scores in self])

    def _block(self, members: slice) -> np.ndarray:
        scores = self._scores.dense(members).cpu()
        if scores.isnan().any():
            raise_nan_score()
        return (_chances(scores) if self.kind == "logit" else scores.double()).numpy()


def _chances(logits: Tensor) -> Tensor:
    logs = logits.double().log_softmax(1)
    low = logs < _LOWEST_LOG
    logs[low] = _LOWEST_LOG - (_LOWEST_LOG - logs[low]).log1p()
    return logs.exp_()
