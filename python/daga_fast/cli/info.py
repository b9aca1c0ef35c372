"""`daga-fast info`"""

import platform
from argparse import Namespace

import torch

from .. import __version__, ops
from ..models import MODELS
from . import text
from .shared import Result


def run(args: Namespace) -> Result:
    result = {
        "daga_fast": __version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "threads": torch.get_num_threads(),
        "gpus": [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())],
        "models": list(MODELS),
        "kernels": ops.kernel_report(),
    }
    return result, text.mapping({**result, "models": ", ".join(MODELS)})
