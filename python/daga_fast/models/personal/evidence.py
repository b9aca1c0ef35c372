"""What the `personal` model knows about each pair of a person and an item."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...data import Lists
from ..likeness import Likeness
from .profiles import Profiles
from .spectrum import Spectrum

# Each piece of evidence, by the family that a reason is worded from.
FAMILIES = {
    "related": ("ease", "ease_sharp", "ease_broad", "followers"),
    "opinions": ("ease_of_ratings", "taste"),
    "traits": ("traits",),
    "own": ("has_had", "own_visits", "own_rating"),
    "popular": ("item_users", "item_returns", "item_rating"),
    "scale": ("item_leverage", "history_size", "best_ease", "own_returns"),
}
NAMES = [name for names in FAMILIES.values() for name in names]
CANDIDATES = 64  # new to each person, by EASE; and as many of their own, if people return
_SHARP, _BROAD = 0.25, 8.0  # times the penalty
_TASTE = 0.25  # its weight beside EASE in the choice of candidates
_GAIN = 8.0  # before the logarithm, of scores as shares of the person's best


def _highest(scores: np.ndarray, count: int) -> Tensor:
    return torch.from_numpy(scores).topk(min(count, scores.shape[1]), sorted=False).indices


class Catalogue:
    """All that is known of the items, whoever asks."""

    def __init__(
        self, spectrum: Spectrum, penalty: float, everyone: Profiles, likeness: Likeness
    ) -> None:
        self.spectrum, items = spectrum, everyone.had.items
        self.ease, self.sharp, self.broad = (
            spectrum.filter(penalty * times) for times in (1, _SHARP, _BROAD)
        )

        def total(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(items, values, spectrum.items)

        self.users, self.likes = total(None), total(everyone.liked)
        sizes = everyone.had.sizes
        self.usual_history = float(np.median(sizes[sizes > 0])) if len(items) else 1.0
        self.cold = torch.from_numpy(self.users == 0)
        self.likeness = likeness
        levels = everyone.levels - (everyone.levels.mean() if len(items) else 0)
        self.facts = {
            "item_users": np.log1p(self.users),
            "item_returns": total(np.log(everyone.visits)) / (self.users + 2),
            "item_rating": 4 * total(levels) / (self.users + 3),
            "item_leverage": self.ease.columns.log().numpy(),
        }
        self.log_users = torch.from_numpy(self.facts["item_users"]).float()
        # Where EASE says nothing, candidates go by popularity.
        self.tie_break = (1e-6 * self.log_users).masked_fill(self.cold, -torch.inf)


class Evidence:
    """For some people, given each one's `histories` as EASE takes them."""

    def __init__(
        self, catalogue: Catalogue, profiles: Profiles, histories: Lists, *, returning: bool
    ) -> None:
        self.catalogue, self.profiles, self.histories = catalogue, profiles, histories
        self._projected = catalogue.spectrum.project(histories)
        self.ease = catalogue.ease.scores(histories, self._projected)
        self._had = profiles.owners, profiles.had.items
        self.taste, tastes = (
            self.ease.new_zeros(1).expand(self.ease.shape),
            catalogue.spectrum.tastes,
        )
        if tastes.shape[1]:
            opinions = profiles.had.with_values(profiles.opinions)
            self.taste = catalogue.spectrum.project(opinions, tastes) @ tastes.T
            own = tastes.numpy()[profiles.had.items]
            self.taste.numpy()[self._had] -= np.einsum("ir,ir->i", own, own) * profiles.opinions
        order = torch.add(self.ease, self.taste, alpha=_TASTE).add_(catalogue.tie_break).numpy()
        order[self._had] = -1e3
        candidates = _highest(order, CANDIDATES)
        self.unit = self.ease.gather(1, candidates).amax(1, keepdim=True).clamp(min=1e-3)
        if returning:
            order[self._had] = 1e3 + profiles.visits + self.ease.numpy()[self._had]
            np.put_along_axis(order, candidates.numpy(), np.inf, 1)
            candidates = _highest(order, 2 * CANDIDATES)
        self.candidates = candidates

    def scaled(self, scores: Tensor) -> Tensor:
        """On a scale that is like a logarithm, and the same for everyone."""
        scores = scores * (_GAIN / self.unit)
        return scores.abs().log1p_().copysign_(scores)

    @cached_property
    def entries(self) -> np.ndarray:
        """[people, items]: the entry of `profiles` that holds each item, or -1."""
        entries = np.full(self.ease.shape, -1, np.int32)
        entries[self._had] = np.arange(len(self.profiles.owners))
        return entries

    @cached_property
    def trait_weights(self) -> np.ndarray:
        """What each trait adds to a person's own items and EASE's scores for them."""
        values = self.ease.numpy().copy()
        values[self._had] += self.histories.values * (2 * self.profiles.liked - 1)
        return self.catalogue.likeness.weights(values)

    @cached_property
    def by_traits(self) -> Tensor:
        return torch.from_numpy(self.catalogue.likeness.predicted(self.trait_weights))

    def of(self, items: Tensor) -> Tensor:
        """[people, places, len(NAMES)] for `items` [people, places]."""
        catalogue, profiles, spectrum = self.catalogue, self.profiles, self.catalogue.spectrum
        places, rows = items.numpy(), np.arange(len(items))[:, None]
        entries, unit = self.entries[rows, places], self.unit.numpy()
        found = np.zeros((*places.shape, len(NAMES)), np.float32)
        column = {name: found[:, :, i] for i, name in enumerate(NAMES)}

        def own(values: np.ndarray) -> np.ndarray:
            return np.append(values, np.float64(0))[entries]

        column["has_had"][:] = entries >= 0
        column["own_visits"][:] = own(np.log(profiles.visits))
        returns = np.bincount(profiles.owners, np.log(profiles.visits), len(profiles))
        column["own_returns"][:] = (returns / profiles.had.sizes.clip(1))[:, None]
        column["history_size"][:] = np.log1p(profiles.had.sizes)[:, None]
        column["best_ease"][:] = np.log(unit)
        for name, facts in catalogue.facts.items():
            column[name][:] = facts[places]
        followers = spectrum.spread(self.histories, spectrum.followers).numpy()
        column["followers"][:] = np.log1p(4 * followers[rows, places])

        strengths = own(np.asarray(self.histories.values))
        variants = {
            "ease_sharp": (catalogue.sharp, self._projected, strengths),
            "ease_broad": (catalogue.broad, self._projected, strengths),
        }
        if not np.isnan(profiles.ratings).all():
            opinions = profiles.opinions
            column["own_rating"][:] = of_item = own(opinions)
            projected = spectrum.project(profiles.had.with_values(opinions))
            variants["ease_of_ratings"] = catalogue.ease, projected, of_item
            column["taste"][:] = self.taste.numpy()[rows, places]
        queries = torch.stack([ease.gains * z for ease, z, _ in variants.values()], 1)
        vectors = spectrum.vectors.index_select(0, items.flatten()).view(*items.shape, -1)
        products = (queries @ vectors.transpose(1, 2)).numpy()
        for i, (name, (ease, _, itself)) in enumerate(variants.items()):
            column[name][:] = products[:, i] - ease.own.numpy()[places] * itself
        column["ease"][:] = self.ease.numpy()[rows, places]
        if catalogue.likeness:
            column["traits"][:] = self.by_traits.numpy()[rows, places]
        scores = [NAMES.index(name) for name in ("ease", "traits", "taste", *variants)]
        shares = torch.from_numpy(found[:, :, scores])
        found[:, :, scores] = self.scaled(shares.flatten(1)).view(shares.shape).numpy()
        return torch.from_numpy(found)
