"""Who may call what: the token, and the checks that keep web pages away from a local server."""

import hmac
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

TOKEN_VARIABLE = "DAGA_FAST_TOKEN"


class Refusal(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(frozen=True)
class Access:
    token: str | None
    loopback: bool  # whether only this machine can connect

    def check(self, path: str, headers: Mapping[bytes, bytes]) -> None:
        """Raises a `Refusal`."""
        if path == "/health" or self._has_token(headers):
            return
        if path.rstrip("/") == "/events" and not self.token:
            raise Refusal(403, f"events are refused, as the server has no {TOKEN_VARIABLE}")
        if path.rstrip("/") == "/events" or not self.loopback:
            raise Refusal(401, "send the server's token, as Authorization: Bearer TOKEN")
        # A web page can have its own name point at 127.0.0.1, and could then read our answers.
        if not _is_local(host := headers.get(b"host", b"localhost")):
            raise Refusal(403, "the Host header is not localhost, so the token is needed")
        # A browser names the page that sends. curl does not, and may send any Content-Type.
        if (origin := headers.get(b"origin")) is not None:
            if origin.partition(b"://")[2] != host:
                raise Refusal(403, "a web page of another origin needs the token")
            if not headers.get(b"content-type", b"application/json").startswith(
                b"application/json"
            ):
                raise Refusal(415, "a web page must send Content-Type: application/json")

    def _has_token(self, headers: Mapping[bytes, bytes]) -> bool:
        scheme, _, sent = headers.get(b"authorization", b"").partition(b" ")
        if not self.token or scheme.lower() != b"bearer":
            return False
        return hmac.compare_digest(sent.strip(), self.token.encode(errors="surrogateescape"))


@lru_cache(maxsize=8)
def _is_local(host: bytes) -> bool:
    try:
        name = urlsplit("//" + host.decode("latin-1")).hostname or ""
        return name.rstrip(".") == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
