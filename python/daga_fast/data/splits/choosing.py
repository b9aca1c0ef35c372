"""The data on which training chooses among epochs, blends and baselines."""

from dataclasses import replace

import numpy as np

from ..dataset import Dataset
from ..protocol import ADDED, TRAIN, VALIDATION
from .pairs import among, attendance, pairs_of, places_in


def for_choosing(data: Dataset) -> Dataset:
    """Clears `doubtful` for validation visits as often as it is clear for training visits.

    Validation that holds no answer in a member's own rows favours the model that avoids their
    favourites. This view may hold real copies, so no reported metric may come from it.
    """
    own = data.user_items
    if "doubtful" not in own or not own["doubtful"].any():
        return data
    attended = attendance(data.members, data.up_to(ADDED).group_items[["owner", "item", "split"]])
    last = attended["split"].groupby(pairs_of(attended)).max()
    pair = places_in(pairs_of(own), last.index.to_numpy())
    had, doubted = (among(np.arange(len(last)), p) for p in (pair, pair[own["doubtful"]]))
    trained = had & (last == TRAIN).to_numpy()
    clear = 1 - doubted[trained].sum() / max(trained.sum(), 1) if trained.any() else 0
    drawn = (np.random.default_rng(0).random(len(last)) < clear) & (last == VALIDATION).to_numpy()
    return replace(data, user_items=own.assign(doubtful=own["doubtful"] & ~drawn[pair]))
