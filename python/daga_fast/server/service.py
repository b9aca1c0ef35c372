"""Schedules the work: answers on the event loop, and every change on one other thread.

A model scores many groups for little more than one, and the disk takes many events in the time of
one. So whatever arrives together is done together, and nothing ever waits for company.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

import msgspec

from ..data.ids import id_list
from ..errors import InputError
from ..serving import answers
from ..serving.query import Query
from ..serving.requests import Request
from . import notices
from .bodies import Question, Receipt, Recommend, Score, Tables
from .keeper import Keeper

POLL_SECONDS = 0.2
_QUICK_ITEMS, _QUICK_BYTES = 200, 8192  # a larger request gets a thread, so as to hold nobody up
_EVENTS_AT_ONCE = 64

Answer = dict[str, Any]


class Service:
    def __init__(self, keeper: Keeper) -> None:
        self.keeper = keeper
        self._writer = ThreadPoolExecutor(1, "daga-fast writer")
        self._questions: dict[bytes, list[tuple[Recommend, asyncio.Future]]] = {}  # by their query
        self._events: asyncio.Queue[tuple[Tables, asyncio.Future]] = asyncio.Queue()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(work) for work in (self._watch(), self._write())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await self._on_writer(self.keeper.close)
            self._writer.shutdown()

    async def recommend(self, body: Recommend, size: int) -> Answer:
        if _may_be_slow(body, size) or body.k > _QUICK_ITEMS:
            return await asyncio.to_thread(self._recommend_one, body)
        loop = asyncio.get_running_loop()
        if not self._questions:
            loop.call_soon(self._answer_waiting)
        query = msgspec.json.encode(msgspec.structs.replace(body, members=None, group=None))
        self._questions.setdefault(query, []).append((body, answer := loop.create_future()))
        return await answer

    async def score(self, body: Score, size: int) -> Answer:
        if _may_be_slow(body, size):
            return await asyncio.to_thread(self._score, body)
        return self._score(body)

    async def take(self, tables: Tables) -> Receipt:
        receipt = asyncio.get_running_loop().create_future()
        self._events.put_nowait((tables, receipt))
        return await receipt

    def _answer_waiting(self) -> None:
        batches, self._questions = self._questions, {}
        for batch in batches.values():
            outcomes = self._recommend_each([body for body, _ in batch])
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                _settle(future, outcome)

    def _recommend_each(self, bodies: list[Recommend]) -> list[Answer | Exception]:
        """For bodies that differ only in who they are for."""
        try:
            requests: list[Request] = [body.request() for body in bodies]
            model, query = self.keeper.served.model, self._query(bodies[0])
            with notices.collected() as heard, model.live.reading(query) as (scorer, index):
                outcomes = answers.recommend_each(scorer, index, requests, query, k=bodies[0].k)
        except Exception as error:
            if len(bodies) == 1:
                return [error]
            return [outcome for body in bodies for outcome in self._recommend_each([body])]
        return [one if isinstance(one, InputError) else _with(one, heard) for one in outcomes]

    def _recommend_one(self, body: Recommend) -> Answer:
        model, query = self.keeper.served.model, self._query(body)
        with notices.collected() as heard, model.live.reading(query) as (scorer, index):
            answer = answers.recommend_plain(
                scorer, index, body.request(), query, k=body.k, explain=body.explain
            )
        return _with(answer, heard)

    def _score(self, body: Score) -> Answer:
        model, query = self.keeper.served.model, body.query()
        with notices.collected() as heard, model.live.reading(query) as (scorer, index):
            answer = answers.score_plain(
                scorer,
                index,
                body.request(),
                query,
                items=id_list(body.items),
                explain=body.explain,
            )
        return _with(answer, heard)

    def _query(self, body: Recommend) -> Query:
        usual, asked = self.keeper.served.model.new_items_only, body.new_items_only
        return body.query(filters=body.filters(), new_items_only=usual if asked is None else asked)

    async def _watch(self) -> None:
        failing = False
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self._on_writer(self.keeper.refresh)
                failing = False
            except Exception as error:
                if not failing:
                    notices.log_failure("the folder cannot be read", error)
                failing = True

    async def _write(self) -> None:
        while True:
            batch = [await self._events.get()]
            while len(batch) < _EVENTS_AT_ONCE and not self._events.empty():
                batch.append(self._events.get_nowait())
            try:
                outcomes = await self._on_writer(self.keeper.take, [tables for tables, _ in batch])
            except Exception as error:
                outcomes = [error] * len(batch)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                _settle(future, outcome)

    async def _on_writer(self, work: Callable, *arguments: object) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._writer, work, *arguments)


def _may_be_slow(body: Question, size: int) -> bool:
    """A time in the past needs an index of its own."""
    return body.explain or body.time is not None or size > _QUICK_BYTES


def _with(answer: Answer, warnings: list[str]) -> Answer:
    return {**answer, "warnings": warnings} if warnings else answer


def _settle(future: asyncio.Future, outcome: object) -> None:
    if future.cancelled():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
