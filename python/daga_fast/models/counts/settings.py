"""The settings of `counts`. docs/models.md describes each."""

from dataclasses import dataclass

from ...settings import Amount, Count

EPOCHS = 10
STEP_REQUESTS = 64
UNKNOWN_CONTEXT = 0.2  # the share of training requests whose context is withheld


@dataclass(frozen=True)
class CountsSettings:
    evidence_steps: Count = 1200
    evidence_rate: Amount = 0.02
    related_items: Count = 128
    item_traits: bool = True

    def epoch_steps(self, visits: int) -> int:
        """Fewer for few visits, which would be learned by heart."""
        return -(-min(self.evidence_steps, max(visits // 4, 300)) // EPOCHS)
