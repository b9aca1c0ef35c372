"""`daga-fast serve`"""

from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from ..errors import InputError
from ..runtime import find_device
from .shared import Result


def run(args: Namespace) -> Result:
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise InputError("serve needs its extra: pip install 'daga-fast[serve]', or '.[serve]'")
    from ..server.process import serve

    serve(Path(args.folder), host=args.host, port=args.port, device=find_device(args.device))
    return {"stopped": True}, "stopped"
