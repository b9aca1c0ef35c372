"""Which items DAGA's sampled softmax takes: each row's own, and a sample of the rest."""

import numpy as np
import torch

from ...data import Lists
from ...ops.sampled_loss import OwnItems, Sample
from .batches import MAX_MEMBERS, Examples
from .settings import DagaSettings

_SMALLEST_SAMPLE, _LARGEST_SAMPLE = 2048, 8192
# Up to this many items `auto` keeps the exact softmax, which is a little more accurate.
EXACT_ON_CPU, EXACT_ON_GPU = 10_000, 250_000
_MOST_OWN_ITEMS = 1 << 25  # of all groups together, at 12 bytes each
_UNITS = 1 << 28  # in a chance of 1
_ABSENT = 1e-30  # keeps an entry that is no target in a sparse matrix, and changes no share


def sample_size(settings: DagaSettings, items: int, on_gpu: bool) -> int:
    """0 for the exact softmax."""
    if settings.sampled_items != "auto":
        return min(settings.sampled_items, items)
    return 0 if items <= (EXACT_ON_GPU if on_gpu else EXACT_ON_CPU) else usual_sample(items)


def usual_sample(items: int) -> int:
    """An eighth of the catalogue, within limits."""
    return min(max(items // 8, _SMALLEST_SAMPLE), _LARGEST_SAMPLE)


def own_items(examples: Examples, items: int, device: torch.device) -> OwnItems:
    """One list for each of `examples.targets`: its targets, and for a group its members' histories,
    where most of its probability lies. Where those are too many, fewer members count."""
    histories, targets, limit = examples.histories, examples.targets, MAX_MEMBERS
    members = examples.members
    while limit and histories.sizes[members.items].sum() > _MOST_OWN_ITEMS:
        limit //= 2
        members = members.thinned(limit)
    nobody = Lists(np.zeros(0, np.int64), np.zeros(len(histories) + 1, np.int64))
    people = Lists.joined([nobody, members]).matrix(len(histories))
    known = (people @ histories.with_values(None).matrix(items)).sign()
    shares = targets.with_values(1 / targets.sizes[targets.owners()]).matrix(items)
    own = Lists.of_matrix(shares - known * _ABSENT)
    return OwnItems(
        *own.on(device),
        torch.from_numpy(np.asarray(own.values).clip(min=0)).to(device, torch.float32),
    )


class Sampler:
    """Draws `size` distinct items, with chances that follow sqrt(1 + popularity) as far as 1 lets
    them. The chances are laid end to end, and a comb with a random offset picks the items."""

    def __init__(self, popularity: np.ndarray, size: int, device: torch.device) -> None:
        weights = np.sqrt(1.0 + popularity)
        falling = np.sort(weights)[::-1]
        # With the first k items certain, the others share size - k.
        scales = (size - np.arange(size)) / np.cumsum(falling[::-1])[::-1][:size]
        scale = scales[np.argmax(scales * falling[:size] <= 1)]
        chances = np.minimum(weights * scale, 1)
        # In whole units, so that no rounding stretches a certain item over two teeth.
        lengths = np.ceil(chances * _UNITS).astype(np.int64)
        self.ends = torch.from_numpy(np.cumsum(lengths)[:-1]).to(device)
        self.log_chances = torch.from_numpy(np.log(chances)).to(device, torch.float32)
        self.comb = torch.arange(size, device=device) * _UNITS

    def __call__(self) -> Sample:
        offset = torch.randint(_UNITS, (), device=self.comb.device)
        items = torch.searchsorted(self.ends, self.comb + offset, right=True)
        return Sample(items, self.log_chances[items])
