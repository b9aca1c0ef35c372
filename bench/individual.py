"""Groups from individual data, each figure beside its rivals: `python -m bench.individual`.

Needs ml-latest-small in $DAGA_FAST_DATA, and `pip install implicit` and `pip install --no-deps
grouprec` for the rivals. docs/individuals.md and docs/ratings.md describe the protocols.
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array, csr_matrix

from daga_fast import Recommender, compare
from daga_fast.data import Groups, Index, Lists, load
from daga_fast.evaluation.synthetic import DEPTH, SIZE, judge_lists
from daga_fast.serving.members import MemberScores

MOVIES = Path(os.environ.get("DAGA_FAST_DATA", ".")) / "ml-latest-small"
PENALTIES = (12, 25, 50, 100, 150, 300, 600)
_USERS = 2000  # judged alone, at most
_SOLVABLE = 2500  # users of a log with many items too, so that exact EASE takes seconds


@dataclass
class Split:
    """Rows of `user`, `item` and perhaps `rating`, with a fifth of the likes hidden."""

    known: pd.DataFrame
    hidden_rows: pd.DataFrame
    shape: tuple[int, int]
    seed: int

    @classmethod
    def of(cls, rows: pd.DataFrame, seed: int) -> "Split":
        hide = liked(rows) & (np.random.default_rng(seed).random(len(rows)) < 0.2)
        shape = rows["user"].max() + 1, rows["item"].max() + 1
        return cls(rows[~hide], rows[hide], shape, seed)

    def lists(self, rows: pd.DataFrame) -> Lists:
        return Lists.of_pairs(rows["user"].to_numpy(), rows["item"].to_numpy(), self.shape)

    @cached_property
    def hidden(self) -> Lists:
        return self.lists(self.hidden_rows)

    @cached_property
    def had(self) -> Lists:
        return self.lists(self.known)

    @cached_property
    def likes(self) -> pd.DataFrame:
        return self.known.loc[liked(self.known), ["user", "item"]]

    @cached_property
    def matrix(self) -> csr_array:
        return self.lists(self.likes).matrix(self.shape[1])

    @cached_property
    def people(self) -> np.ndarray:
        """Those with three hidden likes or more."""
        enough = np.flatnonzero((self.hidden.sizes >= 3) & (np.diff(self.matrix.indptr) > 0))
        return np.sort(np.random.default_rng(self.seed).permutation(enough)[:_USERS])

    def groups(self, count: int) -> np.ndarray:
        rng = np.random.default_rng(self.seed)
        return np.stack([rng.choice(self.people, SIZE, replace=False) for _ in range(count)])

    def judge(self, scores: np.ndarray, groups: np.ndarray, choose: Callable | None = None) -> dict:
        """`scores` has a row for each of `people`. By default a list goes by their mean."""
        lists = []
        for members in groups:
            own, had = scores[np.searchsorted(self.people, members)], self.had.take(members).items
            lists.append((choose or by_mean)(own, np.unique(had)))
        return judge_lists(np.array(lists), groups, self.hidden)

    def one_user(self, scores: np.ndarray) -> float:
        return self.judge(scores, self.people[:, None])["mean"]


def liked(rows: pd.DataFrame) -> np.ndarray:
    return (rows["rating"] >= 4).to_numpy() if "rating" in rows else np.ones(len(rows), bool)


def by_mean(scores: np.ndarray, had: np.ndarray) -> np.ndarray:
    mean = scores.mean(0)
    mean[had] = -np.inf
    return torch.from_numpy(mean).topk(DEPTH).indices.numpy()


@cache
def movies() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ratings of films that have five or more, and those films."""
    ratings = pd.read_csv(MOVIES / "ratings.csv")
    ratings = ratings[ratings.groupby("movieId")["rating"].transform("size") >= 5]
    item, ids = ratings["movieId"].factorize()
    films = pd.read_csv(MOVIES / "movies.csv").set_index("movieId").loc[ids]
    rows = {"user": ratings["userId"].factorize()[0], "item": item}
    return (
        pd.DataFrame(rows).assign(rating=ratings["rating"].to_numpy()),
        films.assign(item=np.arange(len(ids))).reset_index(drop=True),
    )


def histories(name: str) -> pd.DataFrame:
    """The distinct pairs of a public set's user histories, for items with five users or more."""
    pairs = load(name).user_items[["owner", "item"]].drop_duplicates()
    if pairs.nunique().min() > _SOLVABLE:
        users = np.random.default_rng(0).choice(pairs["owner"].unique(), _SOLVABLE, replace=False)
        pairs = pairs[pairs["owner"].isin(users)]
    pairs = pairs[pairs.groupby("item")["owner"].transform("size") >= 5]
    return pd.DataFrame(
        {"user": pairs["owner"].factorize()[0], "item": pairs["item"].factorize()[0]}
    )


@torch.no_grad()
def scores_of(model: Recommender, people: np.ndarray, items: int) -> np.ndarray:
    """Each person's own scores, as `member_scores` has them."""
    data = model.data
    users = np.array([data.users.lookup[str(user)] for user in people])
    group = Groups(Lists.of([users]), np.array([-1]))
    own = MemberScores(model.model, Index(data.servable()), group).of_items(
        np.arange(len(data.items))
    )
    scores = np.full((len(people), items), own.min(), np.float32)
    scores[:, data.items.names.astype(int)] = own
    return scores


def exact_ease(split: Split) -> Callable[[float], np.ndarray]:
    """Steck's closed form, for any penalty from one decomposition."""
    x = torch.from_numpy(split.matrix.toarray())
    if len(x) < x.shape[1]:
        values, left = torch.linalg.eigh(x @ x.T)
        values = values.clamp(min=1e-3)
        vectors = x.T @ left / values.sqrt()
    else:
        values, vectors = torch.linalg.eigh(
            torch.from_numpy((split.matrix.T @ split.matrix).toarray())
        )
    own = x[split.people]
    projected = own @ vectors

    def scores(penalty: float) -> np.ndarray:
        gains = values / (values + penalty)
        diagonal = vectors.square() @ gains
        return (((projected * gains) @ vectors.T - own * diagonal) / (1 - diagonal)).numpy()

    return scores


def als(split: Split, factors: int, regularization: float, alpha: float) -> np.ndarray:
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(factors, regularization, alpha, random_state=0)
    matrix = csr_matrix(split.matrix)
    matrix.indices, matrix.indptr = (a.astype(np.int32) for a in (matrix.indices, matrix.indptr))
    model.fit(matrix, show_progress=False)
    return model.user_factors[split.people] @ model.item_factors.T


def trained(name: str | None, tables: dict[str, pd.DataFrame]) -> tuple[Recommender, float]:
    started = time.process_time()
    return Recommender(name).fit(tables), time.process_time() - started


def accuracy(split: Split) -> tuple[dict[str, dict], Recommender]:
    """The rivals get the best of their settings on the test itself, which can only flatter them."""
    ease, groups, results = exact_ease(split), split.groups(300), {}
    grid = ((32, 10.0, 2.0), (64, 30.0, 3.0), (128, 30.0, 10.0))
    found = {
        "exact EASE": (max(map(ease, PENALTIES), key=split.one_user), np.nan),
        "implicit's ALS": (max((als(split, *one) for one in grid), key=split.one_user), np.nan),
    }
    ours = {"`ease`": ("ease", {"user_items": split.likes})}
    ours["default, given the likes"] = None, {"user_items": split.likes}
    if "rating" in split.known:
        ours["default, given the ratings"] = None, {"user_ratings": split.known}
    for label, (name, tables) in ours.items():
        model, seconds = trained(name, tables)
        found[label] = scores_of(model, split.people, split.shape[1]), seconds
    for label, (scores, seconds) in found.items():
        results[label] = {
            "one user": split.one_user(scores),
            "mean over members": split.judge(scores, groups)["mean"],
            "CPU seconds": seconds,
        }
    return results, model


def fairness(split: Split, model: Recommender) -> dict[str, dict]:
    from grouprec.aggregators import EPFuzzDAAggregator, GFARAggregator

    groups, scores = split.groups(1000), scores_of(model, split.people, split.shape[1])
    results = {}
    for strategy in ("average", "least-misery", "most-pleasure", "fair"):
        lists, seconds = [], []
        for members in groups:
            started = time.perf_counter()
            answer = model.recommend(members, DEPTH, strategy=strategy, new_items_only=True)
            seconds.append(time.perf_counter() - started)
            lists.append(answer["item"].astype(int))
        judged = judge_lists(np.array(lists), groups, split.hidden)
        results[f"`{strategy}`"] = {**judged, "ms": 1000 * np.median(seconds)}
    for name, rival in (("GFAR", GFARAggregator()), ("EP-FuzzDA", EPFuzzDAAggregator())):
        choose = lambda own, had, rival=rival: rival.aggregate(own, DEPTH, exclude=had)  # noqa: E731
        results[f"grouprec's {name}"] = split.judge(scores, groups, choose)
    return results


def new_items(seed: int) -> dict[str, dict]:
    """A tenth of the films have no rating in training, and are ranked among themselves."""
    rows, films = movies()
    new = np.random.default_rng(seed).random(len(films)) < 0.1
    held = new[rows["item"]]
    shape = rows["user"].max() + 1, len(films)
    split = Split(rows[~held], rows[held & liked(rows)], shape, seed)
    genres = films["genres"].str.get_dummies("|").to_numpy(np.float32)
    genres = genres / np.linalg.norm(genres, axis=1, keepdims=True)
    found = {"genre-profile cosine": split.matrix[split.people] @ genres @ genres.T}
    for label, columns in (("genres", ["genres"]), ("genres and titles", ["genres", "title"])):
        model, _ = trained(None, {"user_ratings": split.known, "items": films[["item", *columns]]})
        found[f"default, with {label}"] = scores_of(model, split.people, len(films))
    return {
        label: {"one user": split.one_user(np.where(new, scores, -np.inf))}
        for label, scores in found.items()
    }


def ratings(name: str, seeds: range) -> dict[str, dict]:
    """Mean test errors over the splits. Without epochs, the attention network adds nothing."""
    runs = [Recommender(seed=seed).fit(name).report for seed in seeds]
    rows = {
        f"`{baseline}`": [run["details"]["test"]["baselines"][baseline] for run in runs]
        for baseline in runs[0]["details"]["test"]["baselines"]
    }
    rows["default"] = [{**run["test"], **run["details"]["test"]["ranking"]} for run in runs]
    results = {label: pd.DataFrame(values).mean().to_dict() for label, values in rows.items()}
    linear = compare(name, ["ca-mcgrs:epochs=0"], seeds).iloc[0].to_dict()
    results["default without the network"] = linear
    shown = "rmse", "rmse_without_criteria", "ndcg@10", "chance", "above_chance"
    return {label: {m: row.get(m, np.nan) for m in shown} for label, row in results.items()}


def show(title: str, runs: list[dict[str, dict]]) -> None:
    table = pd.concat([pd.DataFrame(run).T for run in runs]).groupby(level=0, sort=False).mean()
    print(f"\n{title}\n{table.to_string(float_format='{:.4f}'.format, na_rep='')}", flush=True)


def main() -> None:
    studies = ["movies", "new-items", "mafengwo", "weeplaces", "depaul-movie", "itm-rec"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=studies, help=", ".join(studies))
    parser.add_argument("--seeds", type=int, default=3, help="splits of each log; ratings get 5")
    args = parser.parse_args()
    seeds = range(args.seeds)
    warnings.filterwarnings("ignore", module="implicit")
    for study in args.studies:
        if study == "movies":
            splits = [Split.of(movies()[0], seed) for seed in seeds]
            results, models = zip(*map(accuracy, splits), strict=True)
            show("ml-latest-small", list(results))
            show("ml-latest-small, by strategy", list(map(fairness, splits, models)))
        elif study == "new-items":
            show("ml-latest-small, new films", [new_items(seed) for seed in seeds])
        elif study in ("depaul-movie", "itm-rec"):
            show(study, [ratings(study, range(5))])
        else:
            show(study, [accuracy(Split.of(histories(study), seed))[0] for seed in seeds])


if __name__ == "__main__":
    main()
