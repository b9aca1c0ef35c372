"""EASE (Steck, WWW 2019) for any penalty, with no items x items matrix.

With G = X'X, EASE's weights are H = G (G + penalty)^-1, without its diagonal and with each column
divided by 1 - diag(H). The leading eigenvectors of G give their part of H exactly. The other
eigenvalues are small, so their part is nearly proportional to what is left of G, of which each
item keeps its closest neighbours. With few users or few items nothing is left, and H is exact.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from ...data import Lists

_FLOATS = 8 << 20  # in the eigenvectors, which sets their number within these bounds:
_FEWEST, _MOST = 32, 768
_SOLVED = 1536  # users or items, up to which eigenvectors are solved for and not iterated
_ITERATIONS = 3
_TASTES = 16
_NEIGHBOURS = 48
_BLOCK = 1 << 22  # entries of G at a time
_SHRINK = 3.0  # people, who keep two rare items from counting as very similar


@dataclass(frozen=True, eq=False)
class Spectrum:
    vectors: Tensor  # [items, rank]
    eigenvalues: Tensor  # [rank]
    totals: Tensor  # [items]: the diagonal of G
    neighbours: Tensor  # [items, neighbours]: the most similar first; padded with the item itself
    together: Tensor  # their entries of G
    left: Tensor  # what the eigenvectors leave of those
    tastes: Tensor  # [items, few]: places that are near for items that the same people rate alike

    @classmethod
    def of(cls, x: csr_array, opinions: csr_array | None = None) -> Self:
        """Of matrices [people, items]. `opinions` are signed: above 0 for a like."""
        x = x[np.diff(x.indptr) > 0]
        totals = torch.from_numpy(np.asarray(x.power(2).sum(0), np.float32))
        rank = int(np.clip(_FLOATS // x.shape[1], _FEWEST, _MOST))
        vectors, eigenvalues = _eigenvectors(x, rank)
        vectors[totals == 0] = 0
        neighbours, together = _neighbours(x, totals)
        left = torch.zeros_like(together)
        if min(x.shape) > rank:
            for rows in torch.arange(len(left)).split(256):
                own = (vectors[rows] * eigenvalues)[:, :, None]
                left[rows] = together[rows] - (vectors[neighbours[rows]] @ own)[..., 0]
        return cls(
            vectors,
            eigenvalues,
            totals,
            neighbours.int(),
            together,
            left * (together > 0),
            _tastes(opinions) if opinions is not None else left.new_zeros(len(left), 0),
        )

    @property
    def items(self) -> int:
        return len(self.totals)

    def grown(self, items: int) -> "Spectrum":
        """With more items, which nobody has had."""
        if items <= self.items:
            return self
        names = "vectors", "totals", "neighbours", "together", "left", "tastes"
        tables = {name: getattr(self, name) for name in names}
        padded = {
            name: torch.cat([table, table.new_zeros(items - self.items, *table.shape[1:])])
            for name, table in tables.items()
        }
        return Spectrum(eigenvalues=self.eigenvalues, **padded)

    @cached_property
    def followers(self) -> Tensor:
        """The share of each item's people who have each of its neighbours too."""
        return self.together / (self.totals[:, None] + 1)

    def filter(self, penalty: float) -> "Filter":
        if penalty not in self._filters:
            self._filters[penalty] = Filter(self, penalty)
        return self._filters[penalty]

    @cached_property
    def _filters(self) -> dict[float, "Filter"]:
        return {}

    def project(self, histories: Lists, table: Tensor | None = None) -> Tensor:
        """[people, rank], from their items and values: on the eigenvectors, or another table."""
        items, offsets = histories.on(self.vectors.device)
        return nn.functional.embedding_bag(
            items,
            self.vectors if table is None else table,
            offsets,
            mode="sum",
            per_sample_weights=torch.from_numpy(histories.values),
            include_last_offset=True,
        )

    def spread(self, histories: Lists, table: Tensor) -> Tensor:
        """[people, items]: the rows of a table of neighbours, summed over each person's items."""
        items, owners = torch.from_numpy(histories.items), torch.from_numpy(histories.owners())
        cells = self.neighbours.index_select(0, items) + owners[:, None] * self.items
        values = table.index_select(0, items) * torch.from_numpy(histories.values)[:, None]
        total = values.new_zeros(len(histories) * self.items)
        return total.scatter_add_(0, cells.view(-1), values.view(-1)).view(-1, self.items)


class Filter:
    """EASE with one penalty."""

    def __init__(self, spectrum: Spectrum, penalty: float) -> None:
        self.spectrum, eigenvalues = spectrum, spectrum.eigenvalues
        self.gains = eigenvalues / (eigenvalues + penalty)
        both = torch.stack([self.gains, eigenvalues], 1)
        own, covered = torch.cat([v.square() @ both for v in spectrum.vectors.split(4096)]).T
        self.own = own.contiguous()  # the eigenvectors' part of diag(H)
        self.exact = not spectrum.left.any()
        typical = 0.0 if self.exact else float(eigenvalues.min()) / 2  # of the other eigenvalues
        left = (spectrum.totals - covered).clamp(min=0)
        self.slope = 1 / (penalty + typical)
        diagonal = own + left / (penalty + left.clamp(min=typical))
        self.columns = 1 / (1 - diagonal).clamp(min=0.02)

    def scores(self, histories: Lists, projected: Tensor | None = None) -> Tensor:
        """[people, items]. `projected` is `project(histories)`, if that is at hand."""
        spectrum = self.spectrum
        projected = spectrum.project(histories) if projected is None else projected
        scores = (projected * self.gains) @ spectrum.vectors.T
        if not self.exact:
            scores.add_(spectrum.spread(histories, spectrum.left), alpha=self.slope)
        own = self.own.numpy()[histories.items] * histories.values
        scores.numpy()[histories.owners(), histories.items] -= own
        return scores.mul_(self.columns)

    def contributions(self, histories: Lists, items: np.ndarray) -> np.ndarray:
        """[entries of `histories`, items]: what each adds to each item's score."""
        spectrum, had = self.spectrum, histories.items
        weights = (spectrum.vectors[had] * self.gains) @ spectrum.vectors[items].T
        left, neighbours = spectrum.left[had], spectrum.neighbours[had]
        for place, item in enumerate(items.tolist()):
            weights[:, place] += self.slope * (left * (neighbours == item)).sum(1)
        others = had[:, None] != items
        return (weights * self.columns[items]).numpy() * others * histories.values[:, None]  # type: ignore[index]


class StoredSpectrum(nn.Module):
    """A spectrum among a model's buffers, whose shapes follow the data that it was solved on."""

    def __init__(self) -> None:
        super().__init__()
        for field in fields(Spectrum):
            self.register_buffer(field.name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(StoredSpectrum._take_saved_shapes)
        self._kept: Spectrum | None = None

    def put(self, spectrum: Spectrum) -> None:
        for name, old in list(self.named_buffers()):
            setattr(self, name, getattr(spectrum, name).to(old.device))
        self._kept = None

    def get(self, items: int) -> Spectrum:
        """On the CPU, for a catalogue of so many items."""
        if self._kept is None or self._kept.items != items:
            self._kept = Spectrum(**{n: buffer.cpu() for n, buffer in self.named_buffers()}).grown(
                items
            )
        return self._kept

    def _take_saved_shapes(self, saved: dict[str, Tensor], prefix: str, *_: object) -> None:
        for name, old in list(self.named_buffers()):
            if prefix + name in saved:
                setattr(self, name, torch.empty_like(saved[prefix + name], device=old.device))
        self._kept = None


def _cosine(together: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return together / ((first * second).sqrt() + _SHRINK)


def _eigenvectors(x: csr_array, rank: int) -> tuple[Tensor, Tensor]:
    """Of X'X, by way of XX' where that is smaller. There is at least one."""
    if not x.nnz:
        return torch.zeros(x.shape[1], 1, dtype=torch.float32), torch.zeros(1, dtype=torch.float32)
    wide = x.shape[0] < x.shape[1]
    short = x if wide else x.T.tocsr()
    long = short.T.tocsr()
    if short.shape[0] <= min(_SOLVED, 6 * rank):
        values, vectors = torch.linalg.eigh(torch.from_numpy((short @ long).toarray()))
    else:
        noise = np.random.default_rng(0).standard_normal((short.shape[0], rank + 16), np.float32)
        basis = torch.from_numpy(noise)
        for _ in range(_ITERATIONS):
            basis = torch.linalg.qr(torch.from_numpy(short @ (long @ basis.numpy()))).Q.contiguous()
        image = torch.from_numpy(long @ basis.numpy())
        values, turn = torch.linalg.eigh(image.T @ image)
        vectors = basis @ turn
    kept = (values > 1e-5 * values[-1]).nonzero()[-rank:, 0]
    values, vectors = values[kept], vectors[:, kept].contiguous()
    if wide:
        vectors = torch.from_numpy(long @ vectors.numpy()) / values.sqrt()
    return vectors, values


def _tastes(opinions: csr_array) -> Tensor:
    """The leading eigenvectors, each by as much as it stands above the last, taken as noise."""
    vectors, values = _eigenvectors(opinions, _TASTES)
    return vectors * (1 - values.min() / values.clamp(min=1e-9)).clamp(min=0.01).sqrt()


def _neighbours(x: csr_array, totals: Tensor) -> tuple[Tensor, Tensor]:
    items, by_item = x.shape[1], x.T.tocsr()
    neighbours = torch.arange(items)[:, None].repeat(1, _NEIGHBOURS)
    together = totals.new_zeros(items, _NEIGHBOURS)
    # Items with about as many partners go together, as a block is padded to its longest row.
    reach = Lists.of_matrix(by_item).with_values(None).matrix(x.shape[0]) @ np.diff(x.indptr)
    reach = np.minimum(reach, items)
    order, start = np.argsort(-reach, kind="stable"), 0
    while start < items and reach[order[start]]:
        rows = order[start : start + max(int(_BLOCK // (reach[order[start]] + _NEIGHBOURS)), 1)]
        start += len(rows)
        block = by_item[rows] @ x
        sizes = np.diff(block.indptr)
        filled = np.arange(max(sizes.max(), _NEIGHBOURS)) < sizes[:, None]
        partners, counts = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, np.float32)
        partners[filled], counts[filled] = block.indices, block.data
        counts[partners == rows[:, None]] = 0
        theirs = torch.from_numpy(totals.numpy()[partners])
        best = _cosine(torch.from_numpy(counts), totals[rows, None], theirs).topk(_NEIGHBOURS)
        together[rows] = torch.from_numpy(counts).gather(1, best.indices)
        found = torch.from_numpy(partners).gather(1, best.indices)
        neighbours[rows] = found.long().where(best.values > 0, neighbours[rows])
    return neighbours, together
