"""The `personal` model: a small network over EASE and other evidence about each person."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...data import Dataset, Groups, Index
from ...optim import adam
from ...settings import Amount, Count
from .. import wording
from ..interfaces import Explanation
from ..likeness import Likenesses
from ..phases import Descent, Fit, Job, Phase, shuffled
from . import reasons
from .base import Individuals
from .evidence import FAMILIES, NAMES, Catalogue, Evidence
from .profiles import Profiles, Rehearsal, rehearsals
from .spectrum import Spectrum

_HIDDEN = 24
_EPOCHS = 10
_BATCH = 96  # people in a step
_PEOPLE = 5000  # rehearsals go on until there are this many to learn from
_DOUBT = 4000  # people to learn from, at which the hidden layer counts half
_NEUTRAL = 0.5  # of the way up the scale
_DISLIKE = 10.0  # the fall of a logit for an own rating that is the whole scale below that
# In a mean over members, what one of them wants much should outweigh what all hardly want.
_SHARPNESS = 1.5
# People who have had more also choose more, and are better known. Their chances grow with this
# power of their history's length, within this factor of a usual person's.
_ACTIVITY, _MOST_SAY = 0.3, 1.7
_FLOOR = -60.0  # of a log-chance, so that only an item with nothing known has none
# Beyond the candidates, a logit falls with EASE's scaled score and with the log of popularity.
_TAIL_EASE, _TAIL_USERS = 2.5, 0.2


@dataclass(frozen=True)
class PersonalSettings:
    evidence_steps: Count = 300
    evidence_rate: Amount = 0.03


class _Examples(NamedTuple):
    """For each person, their candidates: [people, places]."""

    evidence: Tensor
    closed: Tensor  # what cannot be chosen
    target: Tensor  # the weight of each hidden item


class _Network(nn.Module):
    """A candidate's logit: linear in its evidence, plus a hidden layer that counts by `trust`,
    since little data cannot teach it."""

    mean: Tensor
    scale: Tensor
    trust: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(len(NAMES), 1)
        self.hidden, self.output = nn.Linear(len(NAMES), _HIDDEN), nn.Linear(_HIDDEN, 1)
        for parameter in (*self.linear.parameters(), *self.output.parameters()):
            nn.init.zeros_(parameter)
        self.register_buffer("mean", torch.zeros(len(NAMES)))
        self.register_buffer("scale", torch.zeros(len(NAMES)))
        self.register_buffer("trust", torch.zeros(()))

    def standardise(self, evidence: Tensor) -> None:
        """Evidence that never varies gets no weight, as its weight could not be learned."""
        spread = evidence.std(0, correction=0)
        self.mean.copy_(evidence.mean(0))
        self.scale.copy_((spread > 1e-4) / (spread + 0.1))

    def parts(self, evidence: Tensor) -> tuple[Tensor, Tensor]:
        """The linear logit, and what the hidden layer adds to it."""
        standard = (evidence - self.mean) * self.scale
        linear = _TAIL_EASE * evidence[..., NAMES.index("ease")] + self.linear(standard)[..., 0]
        return linear, self.output(self.hidden(standard).relu())[..., 0]

    def forward(self, evidence: Tensor) -> Tensor:
        linear, rest = self.parts(evidence)
        return linear + self.trust * rest


def _tail(scaled_ease: Tensor, log_users: Tensor) -> Tensor:
    return scaled_ease.mul_(_TAIL_EASE).add_(log_users, alpha=_TAIL_USERS)


class Personal(Individuals):
    """Each person's chance of choosing each item next, and liking it."""

    uses_opinions = True

    def __init__(self, data: Dataset, settings: PersonalSettings) -> None:
        super().__init__(data, settings)
        self.network = _Network()
        self._likenesses = Likenesses()
        self._first_spectrum: Spectrum | None = None  # of the first rehearsal, between two phases

    def strengths(self, profiles: Profiles) -> np.ndarray:
        """What people tried and did not like still says what they choose."""
        return np.where(profiles.liked, 1.0, 0.15 + 0.65 * profiles.levels)

    def _catalogue(self, index: Index) -> Catalogue:
        everyone = Profiles.of_everyone(index, self.scale)
        return self._catalogue_of(self.spectrum.get(index.items), everyone, index)

    def _catalogue_of(self, spectrum: Spectrum, everyone: Profiles, index: Index) -> Catalogue:
        likeness = self._likenesses.of(index, known=spectrum.totals.numpy() > 0)
        return Catalogue(spectrum, float(self.penalty), everyone, likeness)

    def _evidence(self, catalogue: Catalogue, profiles: Profiles) -> Evidence:
        return Evidence(
            catalogue, profiles, self.histories(profiles), returning=bool(self.returning)
        )

    @torch.no_grad()
    def own_scores(self, index: Index, profiles: Profiles) -> Tensor:
        catalogue = index.cached(self._catalogue)
        evidence, had = self._evidence(catalogue, profiles), (profiles.owners, profiles.had.items)
        found = evidence.of(evidence.candidates)
        listed = self.network(found.to(self.device)).cpu()
        # Every other item follows the weaker candidates.
        weak = listed.kthvalue(1 + listed.shape[1] // 8, keepdim=True).values
        tail = _tail(evidence.scaled(evidence.ease), catalogue.log_users)
        edge = tail.gather(1, evidence.candidates).kthvalue(1 + listed.shape[1] // 8, keepdim=True)
        logits = tail.sub_(edge.values).clamp_(max=0).add_(weak)
        logits.scatter_(1, evidence.candidates, listed)
        dislike = _DISLIKE * (_NEUTRAL - profiles.levels).clip(min=0)
        logits.numpy()[had] -= dislike if self.returning else dislike - _FLOOR / 3
        logits.masked_fill_(catalogue.cold, -1e4)
        chances = (
            (logits * _SHARPNESS)
            .softmax(1)
            .clamp_(min=math.exp(_FLOOR))
            .masked_fill_(catalogue.cold, 0)
        )
        if catalogue.likeness and len(catalogue.likeness.new):
            self._add_new_items(catalogue, evidence, chances)
        activity = (profiles.had.sizes / catalogue.usual_history) ** _ACTIVITY
        says = activity.clip(1 / _MOST_SAY, _MOST_SAY).astype(np.float32) / _MOST_SAY
        return chances.mul_(torch.from_numpy(says)[:, None])

    def _add_new_items(self, catalogue: Catalogue, evidence: Evidence, chances: Tensor) -> None:
        """An item that the spectrum does not know gets about the chance of the items like it."""
        likeness, profiles = catalogue.likeness, evidence.profiles
        roots, had = chances.sqrt().numpy(), (profiles.owners, profiles.had.items)
        best = roots.max(1, keepdims=True).clip(min=1e-9)
        roots[had] = best[profiles.owners, 0] * (profiles.levels / _NEUTRAL - 1)
        expected = torch.from_numpy(likeness.predicted(likeness.weights(roots), likeness.new))
        unit = torch.from_numpy(best) / 100
        found = (nn.functional.softplus((expected / unit).clamp(min=-20)) * unit).square()
        new = torch.from_numpy(likeness.new)
        chances[:, new] = chances[:, new].maximum(found)

    def phases(self, job: Job) -> Iterator[Phase]:
        yield Fit("spectrum", lambda: self._fit(job))
        if self.settings.evidence_steps and (examples := self._examples(job)):
            yield self._descent(examples)

    def _fit(self, job: Job) -> None:
        self.measure(job.index)
        rehearsal = next(rehearsals(job.index.data, self.scale, job.seed))
        spectrum = self.spectrum_of(rehearsal.profiles, job.index.items)
        self.penalty.fill_(self.rehearsed_penalty(rehearsal, spectrum))
        self._first_spectrum = spectrum if self.settings.evidence_steps else None

    @torch.no_grad()
    def _examples(self, job: Job) -> _Examples | None:
        rng, items, count = np.random.default_rng(job.seed), job.index.items, 0
        parts: list[_Examples] = []
        for rehearsal in rehearsals(job.index.data, self.scale, job.seed):
            people = rng.permutation(rehearsal.people)[:_PEOPLE]
            spectrum = self._first_spectrum or self.spectrum_of(rehearsal.profiles, items)
            self._first_spectrum = None
            catalogue = self._catalogue_of(spectrum, rehearsal.profiles, job.index)
            for block in self.blocks(len(people), items):
                parts.append(self._sample(catalogue, rehearsal, people[block]))
            if (count := count + len(people)) >= _PEOPLE:
                break
        if not sum(len(part.target) for part in parts):
            return None
        return _Examples(*(torch.cat(part).to(self.device) for part in zip(*parts, strict=True)))

    def _sample(self, catalogue: Catalogue, rehearsal: Rehearsal, people: np.ndarray) -> _Examples:
        evidence = self._evidence(catalogue, rehearsal.profiles.take(people))
        targets, candidates = rehearsal.targets.take(people), evidence.candidates
        found, closed = evidence.of(candidates), catalogue.cold[candidates]
        if not self.returning:
            closed |= found[..., NAMES.index("has_had")] > 0
        wanted = torch.from_numpy(targets.matrix(len(catalogue.cold)).toarray())
        target = wanted.gather(1, candidates) * ~closed
        # People with many hidden items count more, but not in proportion.
        target /= torch.from_numpy(targets.sizes)[:, None].sqrt()
        return _Examples(*(part[target.any(1)] for part in (found, closed, target)))

    def _descent(self, examples: _Examples) -> Descent:
        count, s = len(examples.target), self.settings
        # Few people would be learned by heart.
        steps = -(-min(s.evidence_steps, max(count // 8, 100)) // _EPOCHS)

        def batches(rng: np.random.Generator) -> list[Tensor]:
            return list(self.tensor(shuffled(count, min(count, _BATCH), steps, rng)))

        def loss(rows: Tensor) -> Tensor:
            evidence, closed, target = (part.index_select(0, rows) for part in examples)
            linear, rest = self.network.parts(evidence)
            logits = torch.stack([linear, linear.detach() + rest]).masked_fill(closed, -1e4)
            return -(target * logits.log_softmax(2)).sum(2).mean()

        def start() -> None:
            self.network.standardise(examples.evidence.flatten(0, 1))
            self.network.trust.fill_(count / (count + _DOUBT))

        return Descent(
            "evidence",
            _EPOCHS,
            batches,
            loss,
            lambda: [adam(self.network.parameters(), s.evidence_rate)],
            anneal=True,
            start=start,
        )

    @torch.no_grad()
    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        """For the first member, as a group's items are explained member by member."""
        catalogue = index.cached(self._catalogue)
        first = np.array([0 if len(groups.members.items) else -1])
        profiles = Profiles.of_members(index, groups, self.scale).take(first)
        evidence, asked = self._evidence(catalogue, profiles), torch.from_numpy(items)
        found = evidence.of(asked[None])[0]
        effects = self._effects(found, torch.isin(asked, evidence.candidates), catalogue)
        pulls = catalogue.ease.contributions(evidence.histories, items)

        def sentence(family: str, place: int) -> str | None:
            item = int(items[place])
            if family == "own":
                return reasons.had_before(index, groups, profiles, item)
            if family in ("related", "opinions"):
                return reasons.closest(index, groups, profiles, pulls[:, place])
            if family == "traits":
                return reasons.shared_trait(index, groups, evidence, item)
            return reasons.popular(catalogue, item)

        def reason(place: int, moved: dict[str, float]) -> str:
            raised = sorted((f for f in moved if moved[f] > 0), key=lambda f: -moved[f])
            families = ["traits"] if catalogue.cold[items[place]] else [*raised, "popular"]
            sentences = (sentence(family, place) for family in families)
            return next(filter(None, sentences), wording.NOTHING_KNOWN)

        shown = [name for name in NAMES if name not in FAMILIES["scale"]]
        return Explanation(
            [
                {n: round(v, 4) for n, v in zip(NAMES, row, strict=True) if v and n in shown}
                for row in found.tolist()
            ],
            effects=effects,
            reasons=[reason(place, moved) for place, moved in enumerate(effects)],
        )

    def _effects(
        self, evidence: Tensor, candidate: Tensor, catalogue: Catalogue
    ) -> list[dict[str, float]]:
        """How far each item's logit falls when one family of its evidence is as for an item that
        has nothing to do with the person, and is as popular as most."""
        plain = evidence.new_zeros(len(NAMES))
        for name in FAMILIES["popular"] if catalogue.users.any() else ():
            plain[NAMES.index(name)] = float(np.median(catalogue.facts[name][catalogue.users > 0]))
        families = [family for family in FAMILIES if family != "scale"]
        hidden = torch.tensor([[name in FAMILIES[f] for name in NAMES] for f in families])
        variants = torch.cat([evidence[None], torch.where(hidden[:, None], plain, evidence)])
        ease, users = (variants[..., NAMES.index(name)] for name in ("ease", "item_users"))
        listed = self.network(variants.to(self.device)).cpu()
        logits = listed.where(candidate, _tail(ease.clone(), users))
        falls = (logits[0] - logits[1:]).T.tolist()
        return [dict(zip(families, row, strict=True)) for row in falls]
