"""Every count against its plain NumPy reference."""

import importlib

import numpy as np
import pytest
import torch

from daga_fast.models.counts.network import CountsNetwork
from daga_fast.models.counts.settings import CountsSettings
from daga_fast.ops import counts
from daga_fast.ops.counts.plain_situation import DAY, HOUR, Log, Situation

from .backends import INSTRUCTION_SETS

USERS, ITEMS, GROUPS, VISITS = 30, 70, 25, 700
NAMES = [*counts.PLAIN_COUNTS, *counts.SITUATION_COUNTS]
SEARCH = CountsSettings(related_items=8).search
MODULES = dict.fromkeys(name.removesuffix("_bf16") for name in INSTRUCTION_SETS)


@pytest.fixture(scope="module", params=MODULES)
def native(request):
    return importlib.import_module(f"daga_fast._evidence_{request.param}")


def random_log(seed):
    rng = np.random.default_rng(seed)
    members = np.zeros((GROUPS, USERS))
    for group in members:
        group[rng.choice(USERS // 2, rng.integers(1, 5), replace=False)] = 1
    places = rng.normal((40.7, -74), 0.01, (ITEMS, 2))
    places[::9] = np.nan
    together = rng.random(VISITS) < 0.3
    return Log(
        members=members,
        places=places,
        user=np.where(together, -1, rng.integers(USERS - 1, size=VISITS)),
        group=np.where(together, rng.integers(GROUPS - 1, size=VISITS), -1),
        item=(rng.random(VISITS) ** 2 * (ITEMS - 1)).astype(int),
        seconds=1.7e9 + np.sort(rng.uniform(0, 12 * DAY, VISITS)),
        recent=rng.random(VISITS),
        contexts=rng.integers(-1, 2, (VISITS, 2)),
    )


def numbered(contexts):
    return np.where(contexts < 0, -1, contexts * 2 + [0, 1])


def graph_of(log, parts, native=counts):
    graph = native.Graph(timed=True)
    graph.grow(users=log.members.shape[1], items=log.catalog, groups=len(log.members))
    groups, users = log.members.nonzero()
    graph.add_members(groups=groups, users=users)
    graph.place_items(items=np.arange(log.catalog), degrees=log.places)
    parties = {native.Party.USER: log.user, native.Party.GROUP_AND_HISTORIES: log.group}
    for part in parts:
        for party, owners in parties.items():
            rows = part[owners[part] >= 0]
            graph.add_visits(
                party=party,
                owners=owners[rows],
                items=log.item[rows],
                count=1,
                recent=log.recent[rows],
                seconds=log.seconds[rows],
                contexts=numbered(log.contexts[rows]),
            )
    return graph


@pytest.fixture(scope="module", params=["in bulk", "one by one, out of order"])
def compared(request, native):
    """By name: each candidate's count and its reference, over many requests."""
    log, rng = random_log(0), np.random.default_rng(1)
    parts = [np.arange(VISITS)] if request.param == "in bulk" else rng.permutation(VISITS)[:, None]
    graph, ours, wanted = graph_of(log, parts, native), [], []
    for turn in range(24):
        group = turn if turn % 2 else -1
        users = log.members[group].nonzero()[0] if turn % 2 else rng.choice(USERS, 3, replace=False)
        situation = Situation(
            seconds=log.seconds[-1] + rng.uniform(0, 5 * HOUR) * (turn % 5 > 0),
            has_hour=turn % 5 > 0,
            near=(40.71, -74.01) if turn % 4 == 0 else None,
            contexts=tuple(rng.integers(-1, 2, 2)),
        )
        requests = counts.Requests(
            members=users,
            offsets=np.array([0, len(users)]),
            groups=np.array([group]),
            seconds=np.array([situation.seconds]) if situation.has_hour else None,
            near=None if situation.near is None else np.array([situation.near]),
            contexts=numbered(np.array([situation.contexts])),
        )
        found = counts.count(graph, requests, SEARCH, situated=True, raw=True)
        reference = counts.reference(log, users.tolist(), SEARCH, group, situation)
        assert set(reference["member_visits"].nonzero()[0]) <= set(found.items)
        ours.append(found.counts.numpy())
        wanted.append(np.stack([reference[name][found.items] for name in NAMES], 1))
    return dict(zip(NAMES, zip(np.vstack(ours).T, np.vstack(wanted).T, strict=True), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_each_count_equals_its_reference(compared, name):
    ours, wanted = compared[name]
    assert wanted.std() > 0
    by_distance = name.startswith(("close_to", "in_usual"))  # places are kept to half a metre
    np.testing.assert_allclose(ours, wanted, rtol=0.02 if by_distance else 1e-3, atol=1e-5)


def crowded_log():
    """With far more groups and users near each request than a search keeps."""
    rng, visits = np.random.default_rng(1), 9000
    members = np.zeros((700, 700))
    for group in members:
        group[rng.choice(700, 2, replace=False)] = 1
    # Group 0 has many visits, and so gets more neighbours than the others.
    groups = np.where(rng.random(visits) < 0.01, 0, rng.integers(700, size=visits))
    return Log(
        members=members,
        places=np.full((400, 2), np.nan),
        user=np.full(visits, -1),
        group=groups,
        item=(rng.random(visits) ** 1.3 * 400).astype(int),
        seconds=np.arange(visits) + 1.7e9,
        recent=rng.random(visits),
        contexts=np.full((visits, 2), -1),
    )


@pytest.mark.parametrize("search", [SEARCH, counts.Search(30, 0, 20, 1.0, False)])
def test_the_nearest_of_many_are_found(native, search):
    log = crowded_log()
    graph = graph_of(log, [np.arange(len(log.item))], native)
    for group in range(4):
        users = log.members[group].nonzero()[0]
        requests = counts.Requests(users, np.array([0, len(users)]), np.array([group]))
        found = counts.count(graph, requests, search, raw=True)
        reference = counts.reference(log, users.tolist(), search, group)
        wanted = np.stack([reference[name][found.items] for name in counts.PLAIN_COUNTS], 1)
        # Rounding orders the groups that are equally near, and the regression takes them in turn.
        np.testing.assert_allclose(found.counts, wanted, rtol=1e-3, atol=5e-4)
        known = (reference["member_visits"] + reference["overlapping_groups"] > 0).sum()
        related = search.related + search.related_per_item * reference["own_total"][0]
        assert len(found.items) == min(known + related, 400)


@pytest.mark.parametrize("situated", [False, True])
def test_lifts_are_the_networks_outputs_for_the_counts(native, situated):
    log = random_log(0)
    graph, (groups, users) = graph_of(log, [np.arange(VISITS)], native), log.members.nonzero()
    offsets = np.searchsorted(groups, [0, *range(GROUPS + 1)])  # the first request names nobody
    requests = counts.Requests(users, offsets, np.arange(-1, GROUPS))
    counted = counts.count(graph, requests, SEARCH, situated=situated)
    network = CountsNetwork(counted.counts.shape[1])
    for bias in (network.hidden["b1"], network.hidden["b2"]):
        torch.nn.init.normal_(bias)
    network.standardise(counted.counts)
    network.whiten(counted.counts)
    lifted = counts.lift(graph, requests, SEARCH, network.folded().native())
    np.testing.assert_equal(lifted[:2], counted[:2])
    assert lifted.lifts.std() > 0.1
    np.testing.assert_allclose(lifted.lifts, network(counted.counts).detach(), atol=2e-5)


def test_the_log_scale_keeps_order_and_zero():
    graph = graph_of(random_log(0), [np.arange(VISITS)])
    requests = counts.Requests(np.array([1, 2]), np.array([0, 2]), np.array([-1]))
    raw, scaled = (counts.count(graph, requests, SEARCH, raw=r).counts for r in (True, False))
    assert ((raw == 0) <= (scaled == 0)).all()
    assert (scaled.gather(0, raw.argsort(0)).diff(dim=0) >= 0).all()


@pytest.mark.parametrize(
    "bad", [{"members": [USERS]}, {"members": [-1]}, {"groups": [GROUPS]}, {"offsets": [0, 2]}]
)
def test_ids_out_of_range_are_refused(bad):
    given = {"members": [0], "offsets": [0, 1], "groups": [-1], **bad}
    requests = counts.Requests(**{name: np.array(values) for name, values in given.items()})
    with pytest.raises(ValueError, match=r"range|offsets"):
        counts.count(graph_of(random_log(0), []), requests, SEARCH)
