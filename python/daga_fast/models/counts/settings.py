"""The settings of `counts`. docs/models.md describes each."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from ...ops.counts import Search
from ...settings import Amount, Count

EPOCHS = 10
STEP_REQUESTS = 64
UNKNOWN_CONTEXT = 0.2  # the share of training requests whose context is withheld


@dataclass(frozen=True)
class CountsSettings:
    evidence_steps: Count = 1200
    evidence_rate: Amount = 0.02
    related_items: Count = 128
    related_per_item: Count = 12
    neighbours: Count = 256
    regression_step: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.4
    regression_by_rarity: bool = True
    item_traits: bool = True

    @property
    def search(self) -> Search:
        return Search(
            related=self.related_items,
            related_per_item=self.related_per_item,
            neighbours=self.neighbours,
            regression_step=self.regression_step,
            regression_by_rarity=self.regression_by_rarity,
        )

    def epoch_steps(self, visits: int) -> int:
        """Fewer for few visits, which would be learned by heart."""
        return -(-min(self.evidence_steps, max(visits // 4, 300)) // EPOCHS)
