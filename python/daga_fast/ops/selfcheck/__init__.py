"""Each op against its reference: on request, and by itself at the first use of a GPU."""

import logging
from collections.abc import Iterable

import torch

from ...runtime import GpuBackend, backend_of
from . import record
from .checks import CHECKS, Finding, check_op
from .record import setup

__all__ = ["CHECKS", "Finding", "check_device", "check_op", "failed_ops", "setup"]

_log = logging.getLogger("daga_fast")
_on_request: set[GpuBackend] = set()  # those that `check_device` is working on


def check_device(device: torch.device) -> list[Finding]:
    """Checks every op anew. On a GPU, those that fail take the slow path from then on."""
    if not isinstance(backend := backend_of(device), GpuBackend):
        return [finding for op in CHECKS for finding in check_op(op, device)]
    _on_request.add(backend)
    try:
        findings = [finding for op in CHECKS for finding in check_op(op, device)]
    finally:
        _on_request.remove(backend)
    record.write(record.path_for(device), _lasting(findings))
    backend.missing.update(_reasons(findings))
    return findings


def failed_ops(device: torch.device) -> dict[str, str]:
    """The ops that must not use their kernels on this GPU, each with the reason. It checks those
    that are not on record."""
    backend = backend_of(device)
    if backend in _on_request:
        return {}
    path = record.path_for(device)
    known = record.read(path)
    unknown = [op for op in CHECKS if op not in known and not backend.declines(op, torch.float32)]
    if unknown:
        _log.info("Checking the kernels, once for this kind of GPU")
    findings = [finding for op in unknown for finding in check_op(op, device)]
    if lasting := _lasting(findings):
        record.write(path, known | lasting)
    return {op: reason for op, reason in known.items() if reason} | _reasons(findings)


def _reasons(findings: Iterable[Finding]) -> dict[str, str]:
    return {
        one.op: f"its kernel failed the self-check in {one.dtype} ({one.detail}); "
        "please report what `daga-fast check --device cuda` prints"
        for one in findings
        if one.failed
    }


def _lasting(findings: list[Finding]) -> record.Verdicts:
    """A crash may come of a full GPU or a full disk, so the next process tries that op again."""
    unsettled = {one.op for one in findings if one.status in ("crashed", "no kernel")}
    reasons = _reasons(findings)
    return {one.op: reasons.get(one.op) for one in findings if one.op not in unsettled}


GpuBackend.self_check = failed_ops
