"""Sends warnings to the client that caused them. They may quote ids, which no log may hold."""

import logging
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..errors import UnknownIdWarning

log = logging.getLogger("daga_fast.server")
_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


@contextmanager
def redirected() -> Iterator[None]:
    """For the whole process."""

    def hear(message: Warning | str, *_: object, **__: object) -> None:
        if (heard := _heard.get()) is not None and str(message) not in heard:
            heard.append(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", UnknownIdWarning)
        warnings.showwarning = hear
        yield


@contextmanager
def collected() -> Iterator[list[str]]:
    """The warnings of this thread inside the block."""
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)


def log_failure(what: str, error: Exception) -> None:
    """With the error's type and place. Only the system's own errors are known to quote no id."""
    if isinstance(error, OSError):
        log.error("%s: %s", what, error)
    else:
        place = "".join(traceback.format_tb(error.__traceback__))
        log.error("%s: %s\n%s", what, type(error).__name__, place)
