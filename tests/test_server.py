"""Drives the real server over HTTP."""

import itertools
import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from daga_fast import Recommender
from daga_fast.cli import main
from daga_fast.server.access import Access, Refusal
from daga_fast.server.app import MAX_BODY_BYTES

from .club import club, holds
from .served import TOKEN, Server, until
from .support import frame, quick, town

SECRET = "ada-lovelace"
LOADS = "daga_fast_model_loads_total"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """For tests that store no event."""
    home = tmp_path_factory.mktemp("served")
    items = frame("item title city", *(f"{i} place{i} {'AB'[i % 2]}" for i in range(240)))
    Recommender("counts", **quick("counts")).fit({**town(), "items": items}, out=home / "model")
    with Server(home / "model", home / "log") as running:
        yield running


@pytest.fixture
def votes(tmp_path):
    Recommender("votes").fit(club(), out=tmp_path / "model")
    return tmp_path / "model"


def visit(user, item):
    return {"user_items": [{"user": user, "item": item}]}


def visited(folder, user):
    data = Recommender.load(folder).data
    rows = data.user_items[data.user_items["owner"] == data.users.lookup[user]]
    return sorted(data.items.names[rows["item"]])


@contextmanager
def posting(server, user, clients=3):
    """Posts visits to new items and asks for them, until the block ends or the server does.
    Yields the items that were acknowledged."""
    numbers, acknowledged, done = itertools.count(), [], threading.Event()

    def client():
        while not done.is_set() and (number := next(numbers)) < 2000:
            server.ok("/events", **visit(user, item := f"new{number}"))
            acknowledged.append(item)
            assert server.top(user, allow=[item]) == [item]

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client) for _ in range(clients)]
        try:
            until(lambda: len(acknowledged) >= 5 or any(one.done() for one in running))
            yield acknowledged
        finally:
            done.set()
        killed = server.process.poll() == -9
        for one in running:
            with suppress(*[httpx.TransportError] * killed):
                one.result()


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ({"members": ["5", 10.0, "zed"]}, ["--members", "5,10,zed"]),
        ({"group": 7, "k": 3, "explain": True}, ["--group", "7", "-k", "3", "--explain"]),
        ({"members": ["zed"], "where": {"city": "A"}}, ["--members", "zed", "--where", "city=A"]),
        (
            {"members": [5], "newcomers": [[1, 2]], "exclude": ["0"], "new_items_only": True},
            ["--members", "5", "--newcomer", "1,2", "--exclude", "0", "--new-items-only"],
        ),
        (
            {"members": [5, 10], "strategy": "average", "weights": {"5": 3}},
            ["--members", "5,10", "--strategy", "average", "--weight", "5=3"],
        ),
    ],
)
def test_it_answers_as_the_command_does(server, capsys, body, arguments):
    assert main(["recommend", str(server.folder), "--json", *arguments]) == 0
    printed = json.loads(
        capsys.readouterr().out, parse_float=lambda x: pytest.approx(float(x), 1e-4)
    )
    assert server.ok("/recommend", **body) == printed


def test_score_keeps_the_order_and_agrees_with_recommend(server):
    best, second = server.ok("/recommend", members=[5, 10], k=2)["items"]
    scored = server.ok("/score", members=[5, 10], items=[second["item"], "nowhere", best["item"]])
    wanted = [pytest.approx(second["score"], 1e-4), None, pytest.approx(best["score"], 1e-4)]
    assert [row["score"] for row in scored["items"]] == wanted
    assert scored["unknown_items"] == ["nowhere"]


def test_requests_that_come_together_get_their_own_answers(server):
    bodies = [{"members": [user, user + 4], "k": 3 + user % 2} for user in range(40)]
    bodies[::7] = [{"group": "none", "k": 3}] * 6
    bodies[::9] = [{"members": [1], "group": 2, "k": 3}] * 5

    def outcome(body):
        answer = server.post("/recommend", **body).json()
        return answer.get("error") or [row["item"] for row in answer["items"]]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(outcome, bodies)) == list(map(outcome, bodies))


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("/recommend", "", "not JSON"),
        ("/recommend", b'{"members": ["\xff"]}', "not JSON"),
        ("/recommend", '{"where": {"a": ' + "[" * 100_000, "not JSON"),
        ("/recommend", "{}", "no members"),
        ("/recommend", '{"member": [1]}', "member"),
        ("/recommend", '{"members": [[1]]}', "members"),
        ("/recommend", '{"members": [1], "k": "3"}', "k"),
        ("/recommend", '{"members": [1], "strategy": "best"}', "strategy"),
        ("/recommend", '{"members": [1], "where": "colour=red"}', "colour"),
        ("/score", '{"members": [1]}', "items"),
        ("/events", "{}", "no rows"),
        ("/events", '{"user_items": "user_items.csv"}', "array"),
        ("/events", '{"visits": [{"user": 1, "item": 2}]}', "visits"),
        ("/events", '{"user_items": [{"user": 1}]}', "item"),
        ("/events", '{"user_items": [{"user": 1, "item": 2}, {"user": null, "item": 2}]}', "user"),
        ("/events", '{"group_items": [{"group": "new", "item": 2}]}', "no members"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_bad_input_gets_its_cause(server, route, body, cause):
    response = server.http.post(route, content=body, headers={"Authorization": f"Bearer {TOKEN}"})
    assert response.status_code == 400
    assert cause in response.json()["error"]


def test_a_large_body_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=120) as connection:
        connection.sendall(
            b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n\r\n"
        )
        assert b" 413 " in connection.recv(100)
    unannounced = iter([b" " * MAX_BODY_BYTES, b"{}"])
    assert server.http.post("/recommend", content=unannounced).status_code == 413


@pytest.mark.parametrize(
    ("route", "headers", "status"),
    [
        ("/recommend", {"Content-Type": "application/x-www-form-urlencoded"}, 200),  # curl -d
        ("/recommend", {"Host": "example.test"}, 403),
        ("/recommend", {"Host": "example.test", "Authorization": f"Bearer {TOKEN}"}, 200),
        ("/recommend", {"Origin": "https://example.test"}, 403),
        ("/events", {}, 401),
        ("/events", {"Authorization": "Bearer wrong"}, 401),
        ("/health", {}, 405),
        ("/nothing", {}, 404),
    ],
)
def test_who_may_call(server, route, headers, status):
    response = server.http.post(route, content='{"members": [1]}', headers=headers)
    assert (response.status_code, "error" in response.json()) == (status, status != 200)


def test_off_loopback_only_health_is_open_and_without_a_token_no_event_is_taken():
    public = Access(TOKEN, loopback=False)
    public.check("/health", {})
    for route in ("/recommend", "/score", "/events", "/metrics", "/openapi.json", "/docs"):
        public.check(route, {b"authorization": f"Bearer {TOKEN}".encode()})
        with pytest.raises(Refusal, match="token"):
            public.check(route, {b"host": b"localhost"})
    with pytest.raises(Refusal, match="events are refused"):
        Access(None, loopback=True).check("/events", {b"authorization": b"Bearer "})


def test_it_does_not_start_unguarded_or_without_its_extra(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("DAGA_FAST_TOKEN", raising=False)
    assert main(["serve", str(tmp_path), "--host", "0.0.0.0"]) == 2  # no model, so it cannot listen
    assert "set DAGA_FAST_TOKEN" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(["serve", str(tmp_path)]) == 2
    assert "pip install" in capsys.readouterr().err


def test_metrics_count_and_neither_they_nor_the_log_hold_an_id(server):
    names = [f"daga_fast_{name}_total" for name in ("unknown_members", "fallbacks")]
    before = list(map(server.metric, names))
    server.top(SECRET, "zed")
    assert SECRET in server.ok("/recommend", members=[1], where={"city": SECRET})["warnings"][0]
    server.post("/recommend", group=SECRET)
    server.http.get(f"/{SECRET}")
    assert list(map(server.metric, names)) == [before[0] + 2, before[1] + 1]
    assert server.metric('daga_fast_requests_total{route="/recommend",status="400"}') >= 1
    for age in ("model", "newest_event"):
        assert 0 < server.metric(f"daga_fast_{age}_age_seconds") < 3600
    assert SECRET not in server.http.get("/metrics").text + server.log.read_text()


def test_openapi_describes_every_route(server):
    document = server.http.get("/openapi.json").json()
    assert set(document["paths"]) == {"/recommend", "/score", "/events", "/health", "/metrics"}
    schemas = document["components"]["schemas"]
    assert {"members", "k", "where"} <= set(schemas["Recommend"]["properties"])
    answer = server.ok("/recommend", members=[1, 5, "zed"], explain=True)
    assert set(answer) <= set(schemas["Answer"]["properties"])
    assert set(answer["items"][0]) <= set(schemas["Item"]["properties"])


def test_acknowledged_events_outlive_a_kill_once_each(votes, tmp_path):
    with Server(votes, tmp_path / "log") as server, posting(server, "eve") as acknowledged:
        server.kill()
    kept = visited(votes, "eve")
    assert set(acknowledged) <= set(kept)
    assert len(kept) == len(set(kept))
    with Server(votes, tmp_path / "log", token="") as server:
        assert set(server.top("eve", k=len(kept))) == set(kept)
        assert server.post("/events", **visit("eve", "x")).status_code == 403


def test_a_model_is_replaced_with_no_failed_request_and_no_lost_event(votes, tmp_path):
    def swap_folders():
        Recommender("votes").fit(club(), out=tmp_path / "next")
        (tmp_path / "new-link").symlink_to(tmp_path / "next")
        (tmp_path / "new-link").replace(tmp_path / "link")

    changes = [
        lambda: main(["update", str(votes), "--remove-user", "dee"]),
        lambda: Recommender("usual").fit(club(), out=votes, overwrite=True),
        lambda: Recommender("popular").fit(club()).save(votes, overwrite=True),
        swap_folders,
    ]
    (tmp_path / "link").symlink_to(votes)
    with Server(tmp_path / "link", tmp_path / "log") as server:
        with posting(server, "eve") as acknowledged:
            for change, name in zip(changes, ["votes", "usual", "popular", "votes"], strict=True):
                loads = server.metric(LOADS)
                change()
                until(lambda loads=loads: server.metric(LOADS) > loads)
                assert server.http.get("/health").json() == {"status": "ok", "model": name}
        assert visited(tmp_path / "link", "eve") == sorted(acknowledged)

        (tmp_path / "link/model.json").write_text("damaged")
        until(lambda: server.metric("daga_fast_model_load_failures_total"))
        assert server.top("dee", k=1) == ["z"]


def test_a_removed_user_leaves_the_store_and_stays_out(votes, tmp_path):
    pair = [{"group": f"{SECRET}+ben", "user": user} for user in (SECRET, "ben")]
    outing = {"members": pair, "group_items": [{"group": f"{SECRET}+ben", "item": "clinic"}]}
    with Server(votes, tmp_path / "log") as server:
        for tables in (visit(SECRET, "x"), outing, visit("ben", "new")):
            server.ok("/events", **tables)
        assert holds(votes, SECRET)
        assert main(["update", str(votes), "--remove-user", SECRET]) == 0
        receipt = server.ok("/events", **outing, **visit("cy", "newer"))
        assert receipt["stored"] == {"members": 0, "group_items": 0, "user_items": 1}
        assert "3 rows of removed users" in receipt["warnings"][0]
        assert server.ok("/recommend", members=[SECRET])["unknown_members"] == [SECRET]
        assert not holds(votes, SECRET)
    assert "new" in visited(votes, "ben")
