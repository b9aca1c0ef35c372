"""Validation by the rule of a test that ranks each visit against listed negatives.

Only the test has such lists. So a validation visit gets the mean score over all the lists that
could have been drawn for it, which needs no random numbers.
"""

import numpy as np
import torch
from scipy.special import binom

from ..data import Dataset, Index, Lists
from ..data.additions import columns_of
from ..data.cases import cases_of
from ..data.protocol import VALIDATION
from ..models import Model
from ..models.scores import row_blocks

_DEPTH = 10  # of the NDCG that such benchmarks report


class SampledValidation:
    """A list holds as many `negatives` as the test's do, drawn evenly from the catalogue."""

    def __init__(self, data: Dataset, index: Index, negatives: Lists) -> None:
        visits, self.index = data.up_to(VALIDATION).group_items, index
        self.groups, self.targets = cases_of(
            data, columns_of(visits[visits["split"] == VALIDATION])
        )
        self.drawn = int(np.median(negatives.sizes)) if len(negatives) else 0

    @torch.no_grad()
    def __call__(self, model: Model) -> np.ndarray:
        """Each group's expected NDCG, as the mean over its held-out items."""
        values = np.zeros(len(self.groups))
        if not len(values):
            return values
        scores, places = model.scores(self.index, self.groups), np.arange(_DEPTH)
        for block in row_blocks(len(values), self.index.items):
            for group, row in enumerate(scores.dense(block).cpu().numpy(), block.start):
                others, own = np.sort(row), row[self.targets[group]]
                below = (np.searchsorted(others, own) + np.searchsorted(others, own, "right")) / 2
                beaten = (1 - below / len(others))[:, None]  # by one negative
                others_below = np.maximum(self.drawn - places, 0)
                chances = binom(self.drawn, places) * beaten**places * (1 - beaten) ** others_below
                values[group] = (chances @ (1 / np.log2(places + 2))).mean()
        return values
