"""The server's process: its socket, its threads, and uvicorn."""

import gc
import ipaddress
import os
import socket
import sys
from pathlib import Path

import torch
import uvicorn

from ..errors import InputError
from . import notices
from .access import TOKEN_VARIABLE, Access
from .app import application
from .keeper import Keeper


def serve(path: Path, *, host: str, port: int, device: torch.device) -> None:
    """Until SIGINT or SIGTERM, after which the requests in hand are finished."""
    if not 0 <= port <= 65535:
        raise InputError(f"the port must be from 0 to 65535, not {port}")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (socket.gaierror, UnicodeError) as error:
        raise InputError(f"the host {host!r} is no address of this machine") from error
    access = Access(
        token=os.environ.get(TOKEN_VARIABLE, "").strip() or None,
        loopback=ipaddress.ip_address(address[0]).is_loopback,
    )
    if not (access.loopback or access.token):
        raise InputError(f"other machines can reach {host}, so set {TOKEN_VARIABLE} to a secret")
    _tune_for_latency()
    with notices.redirected():
        app = application(Keeper(path, device), access)
        with socket.create_server(address, family=family) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            shown = f"[{host}]" if ":" in host else host
            notices.log.info("serving %s at http://%s:%d", path, shown, listener.getsockname()[1])
            config = uvicorn.Config(
                app,
                access_log=False,  # a path or a query could hold an id
                log_config=None,
                proxy_headers=False,
                server_header=False,
                lifespan="on",
                ws="none",
                timeout_graceful_shutdown=10,
            )
            uvicorn.Server(config).run([listener])


def _tune_for_latency() -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)  # waking a second thread costs more than a few groups do
    sys.setswitchinterval(0.0005)  # how long an answer may wait for the writer's turn to end
    gc.freeze()  # or each full collection would walk all of torch and pandas
