"""The `daga-fast` command."""

import importlib
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Sequence

from ..errors import DivergedError, InputError
from .arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("daga_fast").setLevel(logging.INFO)
    try:
        # After parsing, so that --help does not wait for torch.
        command = importlib.import_module(f".{args.command}", __name__)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            result, text = command.run(args)
        if os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ:
            print(json.dumps(result) if args.json else text, flush=True)
        if result.get("passed") is False:
            return 1
    except BrokenPipeError:  # the reader, such as `head`, has what it wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, DivergedError, OSError, MemoryError) as error:
        _say(f"daga-fast: error: {error or 'out of memory'}")
        return 2
    except KeyboardInterrupt:
        _say("daga-fast: stopped" + ("; add --resume to go on" if args.command == "train" else ""))
        return 130
    return 0


def _say(message: str) -> None:
    print(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", message), file=sys.stderr)
