"""Effects of combinations of fields, such as an item in a context, each shrunk as the data asks.

Fields are the columns of an integer array: who rated, the item, then each context. A context that
is not given counts as a value of its own.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .ridge import by_owner, design, solve

OWNER, ITEM = 0, 1
_ROWS = 100_000  # that variances are estimated from
_ROUNDS = 10
_FIRST_GUESS = 0.1
_SIGNIFICANT = 2.5  # standard errors by which a cross's cells must agree for it to be used
_NOISE_PRIOR = 5.0  # ratings of everyone's noise that each owner's starts with
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Cross(NamedTuple):
    ids: tuple[int, ...]  # OWNER, ITEM, both or neither
    contexts: tuple[int, ...] = ()

    @property
    def main(self) -> bool:
        """Whether this is the plain effect of the owner or of the item."""
        return len(self.ids) == 1 and not self.contexts

    def cells(self, fields: np.ndarray) -> np.ndarray:
        """A 64-bit key for each row's combination."""
        keys = np.zeros(len(fields), np.uint64)
        for column in (*self.ids, *(2 + context for context in self.contexts)):
            keys = (keys + (fields[:, column] + 2).astype(np.uint64)) * _MIXER
        return keys


PAIR = Cross((OWNER, ITEM))


def crosses(contexts: int) -> list[Cross]:
    """Each context and all together, with nobody, the owner and the item; each with the pair."""
    singly = [(context,) for context in range(contexts)]
    situations = [*singly, tuple(range(contexts))] if contexts > 1 else singly
    return [
        Cross((OWNER,)),
        Cross((ITEM,)),
        PAIR,
        *(Cross(ids, some) for ids in ((), (OWNER,), (ITEM,)) for some in situations),
        *(Cross(PAIR.ids, one) for one in singly),
    ]


def _numbered(cross: Cross, fields: np.ndarray) -> tuple[np.ndarray, csr_array]:
    """The cells that occur, and which of them each row is in."""
    keys, cell = np.unique(cross.cells(fields), return_inverse=True)
    return keys, by_owner(cell, len(keys))


class Effects:
    """A ridge regression on every cross that has a variance, in which an owner whose ratings
    scatter counts less. Variances are in units of the noise's, in the order of `crosses`."""

    def __init__(self, fields: np.ndarray, targets: np.ndarray, variances: np.ndarray) -> None:
        every = zip(crosses(fields.shape[1] - 2), variances.tolist(), strict=True)
        used = {cross: variance for cross, variance in every if variance and len(targets)}
        self._tables: dict[Cross, tuple[np.ndarray, np.ndarray]] = {}
        if not used:
            return
        numbered = {cross: _numbered(cross, fields) for cross in used}
        x = design(*((cells, 1 / used[cross]) for cross, (_, cells) in numbered.items()))
        squares = (targets - x @ solve(x, targets[:, None])[:, 0]) ** 2
        owner, noise = fields[:, OWNER], squares.mean() + 1e-12
        own = (np.bincount(owner, squares) + _NOISE_PRIOR * noise) / (
            np.bincount(owner) + _NOISE_PRIOR
        )
        weights, start = solve(x, targets[:, None], (noise / own)[owner])[:, 0], 0
        for cross, (keys, _) in numbered.items():
            self._tables[cross] = keys, weights[start : start + len(keys)] * used[cross] ** 0.5
            start += len(keys)

    def __call__(self, fields: np.ndarray, *, contexts_only: bool = False) -> np.ndarray:
        """Each row's sum of the effects, but for the main ones."""
        total = np.zeros(len(fields), np.float32)
        for cross, (keys, weights) in self._tables.items():
            if cross.contexts or not (cross.main or contexts_only):
                wanted = cross.cells(fields)
                places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
                total += np.where(keys[places] == wanted, weights[places], 0)
        return total


def estimate_variances(fields: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Those under which the targets are most likely, by MacKay's iteration. All are zero if
    nothing but the main effects stands out from the noise."""
    rng, every = np.random.default_rng(0), crosses(fields.shape[1] - 2)
    variances = np.zeros(len(every), np.float32)
    if len(targets) > _ROWS:
        share = _ROWS / len(targets)
        kept = (rng.random(fields[:, OWNER].max() + 1) < share)[fields[:, OWNER]]
        kept = kept if kept.any() else rng.random(len(targets)) < share
        fields, targets = fields[kept], targets[kept]
    if not len(targets):
        return variances
    blocks = [_numbered(cross, fields)[1] for cross in every]
    main = [i for i, cross in enumerate(every) if cross.main]
    x = design(*((blocks[i], 1.0) for i in main))
    left = targets - x @ solve(x, targets[:, None])[:, 0]
    found = [i for i, block in enumerate(blocks) if i not in main and _stands_out(block, left)]
    if not found:
        return variances
    used = main + found
    block_of = np.repeat(np.arange(len(used)), [blocks[i].shape[1] for i in used])
    estimates = np.full(len(used), _FIRST_GUESS)
    for _ in range(_ROUNDS):
        x = design(*((blocks[i], 1 / v) for i, v in zip(used, estimates, strict=True)))
        probe = rng.choice([-1.0, 1.0], len(targets))  # for Hutchinson's estimate of a trace
        weights, response = solve(x, np.column_stack([targets, probe])).T
        freedom = np.bincount(block_of, response * (x.T @ probe)).clip(min=0.5)
        noise = np.sum((targets - x @ weights) ** 2) / max(len(targets) - freedom.sum(), 1)
        estimates *= np.bincount(block_of, weights**2) / (freedom * noise + 1e-12)
        estimates = estimates.clip(1e-5, 20)
    variances[used] = estimates
    return variances


def _stands_out(cells: csr_array, left: np.ndarray) -> bool:
    """Whether rows of one cell agree more than chance would have them."""
    sums, squares, fourths = (cells.T @ left.astype(float) ** power for power in (1, 2, 4))
    agreement, variance = np.sum(sums**2 - squares), 2 * np.sum(squares**2 - fourths)
    return bool(variance > 1e-9 and agreement > _SIGNIFICANT * variance**0.5)
