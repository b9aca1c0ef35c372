"""The routes."""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .. import __version__
from ..errors import InputError
from . import notices
from .access import Access, Refusal
from .bodies import Answer, Error, Health, Receipt, Recommend, Score, Tables, decoded
from .keeper import Keeper
from .metrics import Metrics
from .service import Service

MAX_BODY_BYTES = 1 << 20
_TOO_LARGE = f"the body is larger than {MAX_BODY_BYTES:,} bytes"
_SCHEMAS = "#/components/schemas/{name}"

Handler = Callable[[Request], Awaitable[Response]]


def application(keeper: Keeper, access: Access) -> ASGIApp:
    service, metrics = Service(keeper), Metrics(keeper)
    api = FastAPI(
        title="daga-fast",
        version=__version__,
        lifespan=lambda _: service.running(),
        redoc_url=None,
        redirect_slashes=False,
    )

    @api.post("/recommend", openapi_extra=_described(Recommend, Answer))
    async def recommend(request: Request) -> Response:
        """The k best items for a group."""
        body = await _body(request)
        metrics.count_answer(answer := await service.recommend(decoded(body, Recommend), len(body)))
        return _json(answer)

    @api.post("/score", openapi_extra=_described(Score, Answer))
    async def score(request: Request) -> Response:
        """A group's score for each of the items, in their order."""
        body = await _body(request)
        metrics.count_answer(answer := await service.score(decoded(body, Score), len(body)))
        return _json(answer)

    @api.post("/events", openapi_extra={**_described(Tables, Receipt), "security": [{"token": []}]})
    async def events(request: Request) -> Response:
        """Takes in tables by name, each a list of rows: all of them, or none."""
        receipt = await service.take(decoded(await _body(request), Tables))
        metrics.event_rows.inc(sum(receipt.stored.values()))
        return _json(receipt)

    @api.get("/health", openapi_extra=_described(None, Health))
    async def health() -> Response:
        """Answers as long as a model is served."""
        return _json(Health(status="ok", model=str(keeper.served.model.name)))

    @api.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """In Prometheus' text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @api.exception_handler(HTTPException)
    async def no_route(_: Request, error: HTTPException) -> Response:
        cause = f"{error.detail}; POST /recommend, /score or /events, or GET /health or /metrics"
        return _json(Error(cause), error.status_code, error.headers)

    _, schemas = msgspec.json.schema_components(
        [Recommend, Score, Answer, Receipt, Health, Error], ref_template=_SCHEMAS
    )
    bearer = {"token": {"type": "http", "scheme": "bearer"}}
    api.openapi()["components"] = {"schemas": schemas, "securitySchemes": bearer}
    posts = {"/recommend": recommend, "/score": score, "/events": events}
    return _guarded(api, posts, access, metrics)


def _guarded(
    api: ASGIApp, posts: Mapping[str, Handler], access: Access, metrics: Metrics
) -> ASGIApp:
    """Refuses what it can before the body is read, and counts every request.

    The `posts` are called directly: FastAPI's way to them costs a fifth of a whole answer.
    """

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await api(scope, receive, send)
        started, headers = time.perf_counter(), dict(scope["headers"])

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                seconds = time.perf_counter() - started
                metrics.count_request(scope["path"], message["status"], seconds)
            await send(message)

        try:
            access.check(scope["path"], headers)
            if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
                raise Refusal(413, _TOO_LARGE)
            handler = posts.get(scope["path"]) if scope["method"] == "POST" else None
            responder = await handler(Request(scope, receive)) if handler else api
        except Exception as error:
            responder = _failure(error)
        await responder(scope, receive, counted)

    return app


async def _body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_BODY_BYTES:
            raise Refusal(413, _TOO_LARGE)
    return body


def _json(content: object, status: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def _failure(error: Exception) -> Response:
    if isinstance(error, Refusal):
        challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
        return _json(Error(str(error)), error.status, challenge)
    if isinstance(error, InputError | ClientDisconnect):
        return _json(Error(str(error)), 400)
    notices.log_failure("a request failed", error)
    if isinstance(error, OSError):
        return _json(Error("the model folder cannot be written, so nothing was stored"), 503)
    return _json(Error("the server failed; its log says where"), 500)


def _described(takes: Any, gives: type) -> dict[str, Any]:
    def content(kind: Any) -> dict[str, Any]:
        (schema,), _ = msgspec.json.schema_components([kind], ref_template=_SCHEMAS)
        return {"content": {"application/json": {"schema": schema}}}

    refused = {"description": "Refused, with the cause", **content(Error)}
    described: dict[str, Any] = {"responses": {"200": content(gives), "4XX": refused}}
    if takes is not None:
        described["requestBody"] = {"required": True, **content(takes)}
    return described
