"""`daga-fast check`"""

import time
from argparse import Namespace
from typing import Any

import pandas as pd
import torch

from ..data import generate
from ..ops import selfcheck
from ..recommender import Recommender
from ..runtime import backend_of, find_device
from . import text
from .shared import Result

_DATA: dict[str, Any] = {"users": 240, "items": 240, "groups": 500, "history": 8}
_SETTINGS: dict[str, Any] = {
    "width": 32,
    "factors": 2,
    "heads": 2,
    "batch_size": 64,
    "learning_rate": 0.01,
    "pretrain_epochs": 4,
    "epochs": 4,
}
_LOSS_TOLERANCE = 0.05  # a GPU drops other units than the CPU does, and may round to bfloat16


def run(args: Namespace) -> Result:
    started, device = time.perf_counter(), find_device(args.device)
    backend = backend_of(device)
    kernels = {op: backend.describe(op).partition(":")[0] for op in selfcheck.CHECKS}
    findings = selfcheck.check_device(device)
    training = _check_training(device)
    result = {
        "passed": training["passed"] and not any(finding.failed for finding in findings),
        "setup": {**selfcheck.setup(device), "device": str(device)},
        "ops": [_row(finding, kernels[finding.op]) for finding in findings],
        "training": training,
        "seconds": round(time.perf_counter() - started, 1),
    }
    return result, _text(result)


def _row(finding: selfcheck.Finding, kernel: str) -> dict[str, Any]:
    # JSON has no infinity, and an error of 1 is already as large as the values.
    errors = finding.errors._asdict() if finding.errors else {}
    return {
        "op": finding.op,
        "kernel": kernel,
        "dtype": finding.dtype,
        **{name: min(errors[name], 1.0) if errors else None for name in ("forward", "backward")},
        "limit": finding.limit,
        "status": finding.status,
        "detail": finding.detail,
    }


def _check_training(device: torch.device) -> dict[str, Any]:
    """`daga` must learn more than what is popular, and on a GPU follow the CPU's losses."""
    tables = generate.interactions(**_DATA)
    try:
        model = Recommender("daga", device=device, **_SETTINGS).fit(tables)
    except Exception as error:  # the report is wanted most when this fails
        return {"passed": False, "error": f"{type(error).__name__}: {error}"}
    found = {
        "last_loss": model.history[-1]["loss"],
        "ndcg@20": model.report["test"]["ndcg@20"],
        "popular_ndcg@20": Recommender("popular").fit(tables).report["test"]["ndcg@20"],
    }
    passed = found["ndcg@20"] > found["popular_ndcg@20"]
    if device.type == "cuda":
        on_cpu = Recommender("daga", **_SETTINGS).fit(tables).history[-1]["loss"]
        found["last_loss_on_cpu"] = on_cpu
        passed = passed and abs(found["last_loss"] / on_cpu - 1) <= _LOSS_TOLERANCE
    return {"passed": passed, **{name: round(value, 4) for name, value in found.items()}}


def _text(result: dict[str, Any]) -> str:
    rows = pd.DataFrame(result["ops"])
    for column in ("forward", "backward", "limit"):
        rows[column] = rows[column].map("{:.0e}".format, na_action="ignore").fillna("")
    noted = rows[rows["detail"] != ""].drop_duplicates("op")
    verdict = "Passed" if result["passed"] else "FAILED"
    parts = [
        "\n".join(f"{name}: {value}" for name, value in result["setup"].items()),
        text.table(rows.drop(columns="detail"), index=False),
        "\n".join(noted["op"] + ": " + noted["detail"]),
        text.mapping({"training": result["training"]}),
        f"{verdict}, in {result['seconds']:.0f} s.",
    ]
    return "\n\n".join(filter(None, parts))
