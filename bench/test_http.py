"""The real server under load, from a generator that shares its cores, over loopback."""

import json
import selectors
import socket
import time

import numpy as np
import psutil
import pytest

from daga_fast import Recommender
from tests.served import TOKEN, Server

from .data import weeplaces

SECONDS = 4
MAX_GROWTH_MB = 30  # the events themselves stay in memory


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The counts, which are all of the default model where DAGA gets no weight. Briefly trained,
    they cost the same to serve."""
    home = tmp_path_factory.mktemp("http")
    Recommender("counts", evidence_steps=50).fit(weeplaces()[1], out=home / "model")
    with Server(home / "model", home / "log") as running:
        yield running


def message(route, **body):
    content = json.dumps(body)
    return (
        f"POST {route} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n{content}"
    ).encode()


@pytest.fixture(scope="module")
def questions():
    data = weeplaces()[1]
    groups = np.random.default_rng(0).choice(len(data.groups), 20_000)
    rosters = (data.users.names[data.members[group]].tolist() for group in groups)
    return [message("/recommend", members=members) for members in rosters]


def visits(count, rows=1):
    """Random ones, of known users to known items."""
    data, rng = weeplaces()[1], np.random.default_rng(count)
    users, items = (rng.choice(ids.names, (count, rows)) for ids in (data.users, data.items))
    return [
        message("/events", user_items=[{"user": u, "item": i} for u, i in zip(*pair, strict=True)])
        for pair in zip(users, items, strict=True)
    ]


def drive(server, messages, clients, seconds=SECONDS):
    """Each client sends its next message as soon as it has an answer, until the messages or the
    seconds run out. Returns each latency, and the requests a second."""
    waiting, latencies = iter(messages), []
    selector, started = selectors.DefaultSelector(), time.perf_counter()

    def send_next(connection):
        now = time.perf_counter()
        if now - started < seconds and (request := next(waiting, None)):
            selector.register(connection, selectors.EVENT_READ, (now, bytearray()))
            connection.sendall(request)
        else:
            connection.close()

    for _ in range(clients):
        send_next(socket.create_connection(("127.0.0.1", server.port)))
    while selector.get_map():
        ready = selector.select(60)
        assert ready, "the server does not answer"
        for key, _ in ready:
            sent, received = key.data
            received += (chunk := key.fileobj.recv(1 << 16))
            head, _, body = received.partition(b"\r\n\r\n")
            assert chunk, "the server hung up"
            if body and b"content-length: %d\r\n" % len(body) in head + b"\r\n":
                assert head.startswith(b"HTTP/1.1 200"), received
                latencies.append(time.perf_counter() - sent)
                selector.unregister(key.fileobj)
                send_next(key.fileobj)
    return np.array(latencies), len(latencies) / (time.perf_counter() - started)


def shape(clients):
    return f"{weeplaces()[0]}, {clients} client{'s' * (clients > 1)}"


@pytest.mark.parametrize(("clients", "p99_ms", "rate"), [(1, 3, None), (16, 20, 1500)])
def test_recommend(server, questions, record, clients, p99_ms, rate):
    drive(server, questions, clients, seconds=0.5)
    latencies, per_second = drive(server, questions, clients)
    record("POST /recommend, p99", shape(clients), np.quantile(latencies, 0.99), p99_ms)
    record("POST /recommend, 1 / rate", shape(clients), 1 / per_second, rate and 1000 / rate)


@pytest.mark.parametrize("clients", [1, 16])
def test_events(server, record, clients):
    latencies, per_second = drive(server, visits(4000 + clients), clients, seconds=2)
    record("POST /events, p99", shape(clients), np.quantile(latencies, 0.99))
    record("POST /events, 1 / rate", shape(clients), 1 / per_second)


@pytest.mark.parametrize("count", [20_000, pytest.param(100_000, marks=pytest.mark.sweep)])
def test_memory_stays_flat(server, questions, record, count):
    """Over `count` requests and as many events, which come a hundred to a request."""
    process, events = psutil.Process(server.process.pid), visits(count // 100 + 50, rows=100)
    mixed = [
        request
        for turn, event in enumerate(events)
        for request in (event, *questions[turn % 200 * 100 :][:100])
    ]
    warm_up, measured = mixed[: 50 * 101], mixed[50 * 101 :]
    drive(server, warm_up, 16, seconds=60)
    before = process.memory_info().rss
    latencies, per_second = drive(server, measured, 16, seconds=300)
    growth = (process.memory_info().rss - before) / 1e6
    work = f"{count:,} requests and as many events, 1 / rate"
    record(work, shape(16), 1 / per_second, mb=growth)
    assert len(latencies) == len(measured)
    assert growth < MAX_GROWTH_MB
