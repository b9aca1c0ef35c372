import itertools

import numpy as np
import pytest
import torch
from sklearn.metrics import ndcg_score, recall_score, top_k_accuracy_score

from daga_fast.data import Index, Lists, load
from daga_fast.evaluation.metrics import Ranks, intervals, per_case
from daga_fast.evaluation.ranking import HeldOut
from daga_fast.evaluation.ratings import ndcg
from daga_fast.evaluation.sampled import SampledValidation
from daga_fast.models import Ranker
from daga_fast.models.scores import ComputedScores

from .support import town


def ranks_of(scores, relevant):
    case, item = np.nonzero(relevant)
    own = scores[case, item, None]
    return Ranks(case, (scores[case] > own).sum(1), (scores[case] == own).sum(1), len(scores))


class Fixed(Ranker):
    def __init__(self, scores):
        super().__init__(None, None)
        self.table = torch.as_tensor(scores, dtype=torch.float32)

    def scores(self, index, groups):
        return ComputedScores(lambda rows: self.table[groups.ids[rows]], len(groups), index.items)


@pytest.fixture(scope="module")
def held():
    data = load(town())
    return HeldOut(data, 2, Index(data.up_to(0)))


@pytest.mark.parametrize("k", [1, 5, 20])
def test_recall_and_hr_equal_scikit_learns(k):
    rng = np.random.default_rng(k)
    scores, answers = rng.random((50, 30)), rng.integers(30, size=50)
    got = per_case(ranks_of(scores, np.eye(30)[answers]), (k,))
    want = top_k_accuracy_score(answers, scores, k=k, labels=np.arange(30))
    assert got[f"hr@{k}"].mean() == pytest.approx(want)
    relevant = np.argsort(rng.random((50, 30))) < k
    top = np.argsort(np.argsort(-scores)) < k
    got = per_case(ranks_of(scores, relevant), (k,))
    assert got[f"recall@{k}"].mean() == pytest.approx(
        recall_score(relevant, top, average="samples")
    )


@pytest.mark.parametrize("seed", range(8))
def test_ties_give_the_mean_over_every_order(seed):
    rng = np.random.default_rng(seed)
    scores, relevant = rng.integers(3, size=(1, 6)), np.argsort(rng.random((1, 6))) < 1 + seed % 3
    orders = np.array(list(itertools.permutations(range(6)))) / 10
    every = per_case(ranks_of(scores + orders, relevant.repeat(len(orders), 0)), (1, 2, 4))
    for name, value in per_case(ranks_of(scores, relevant), (1, 2, 4)).items():
        assert value[0] == pytest.approx(every[name].mean())


@pytest.mark.parametrize("levels", [2, 30, 10**6])
def test_full_ranking_equals_scikit_learns_ndcg(held, levels):
    scores = np.random.default_rng(0).integers(levels, size=(500, held.index.items))
    relevant = held.targets.matrix(held.index.items).toarray() > 0
    assert held.values(Fixed(scores)).mean() == pytest.approx(
        ndcg_score(relevant, scores[held.groups.ids], k=20)
    )


def test_a_constant_scorer_gets_chance(held):
    metrics, details = held.report(Fixed(np.zeros((500, held.index.items))))
    assert metrics["recall@20"] == pytest.approx(20 / held.index.items)
    assert sum(band["cases"] for band in details["by_group_size"].values()) == len(held)
    assert set(details["baselines"]) == {"popular", "votes"}
    assert details["repeat_items"]["recall@20"] == pytest.approx(details["new_items"]["recall@20"])


def test_a_nan_score_is_an_error(held):
    with pytest.raises(ValueError, match="NaN"):
        held.values(Fixed(np.full((500, held.index.items), np.nan)))


def test_intervals_match_the_standard_error():
    values = np.random.default_rng(0).normal(size=2500)
    low, high = intervals({"m": values}, np.arange(2500))["m"]
    assert high - low == pytest.approx(2 * 1.96 / 50, rel=0.15)


def test_rating_ndcg_equals_scikit_learns():
    gains, scores = np.random.default_rng(0).integers(4, size=(2, 6, 12))
    got = ndcg(np.repeat(np.arange(6), 12), gains.ravel(), scores.ravel())
    assert got == pytest.approx(ndcg_score(gains, scores, k=10))


def test_sampled_validation_is_the_mean_over_drawn_negatives():
    data, rng = load(town(items=120)), np.random.default_rng(0)
    scores = rng.normal(size=(len(data.groups), len(data.items)))
    index, lists = Index(data.known_before(1)), Lists.of([range(30)])
    validation = SampledValidation(data, index, lists)
    wanted = []
    for row, group in enumerate(validation.groups.ids):
        negatives = rng.choice(scores[group], (2000, 30))
        own = scores[group, validation.targets[row], None, None]
        above = (negatives + rng.normal(0, 1e-9, negatives.shape) > own).sum(2)
        wanted.append(((above < 10) / np.log2(above + 2)).mean())
    assert np.std(wanted) > 0.1
    assert validation(Fixed(scores)) == pytest.approx(wanted, abs=0.025)
