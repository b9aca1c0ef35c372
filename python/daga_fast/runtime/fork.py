"""Keeps a forked child working.

A fork copies only the thread that calls it. OpenMP, which torch and the CPU kernels share, would
wait in the child for its lost threads, and a lock that one of them held would never open.
"""

import os

import torch

from . import buffers


def _in_child() -> None:
    torch.set_num_threads(1)
    buffers.renew_lock()


def watch() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_in_child)
