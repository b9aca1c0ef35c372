"""Several processes under torchrun. With one process, everything here does nothing."""

import atexit
import importlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import InputError

_BUCKET = 1 << 18  # gradients with fewer elements travel together


def active() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if active() else 0


def size() -> int:
    return dist.get_world_size() if active() else 1


def join(device: torch.device) -> torch.device:
    """Joins the other processes if torchrun started this one, and returns its own device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return device
    if device.type == "cuda" and device.index is None:
        device = _own_gpu()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not active():
        # Imported later, as torch's optimizers do, it keeps the group and so its threads alive for
        # good. One of those can then abort the process while Python shuts down.
        importlib.import_module("torch.distributed.nn")
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        if device.type == "cpu":  # NCCL could wait there for a process that has failed
            atexit.register(leave)
    return device


def _own_gpu() -> torch.device:
    """With too few GPUs every process on the machine raises, so that none waits for another."""
    local_rank, gpus = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", local_rank + 1))
    if processes > gpus:
        raise InputError(
            f"torchrun started {processes} processes on this machine, and each needs a GPU of its "
            f"own, but torch finds {gpus}; pass --nproc-per-node {gpus}"
        )
    return torch.device("cuda", local_rank)


def leave() -> None:
    if active():
        dist.destroy_process_group()


def shard(batches: Sequence[Any]) -> list[Any]:
    """This process's batches. Every process gets as many, if need be from the start again."""
    steps = -(-len(batches) // size())
    return [batches[(step * size() + rank()) % len(batches)] for step in range(steps)]


def gather(value: Any) -> list[Any]:
    """Every process's value, in order of rank."""
    values = [value] * size()
    if active():
        dist.all_gather_object(values, value)
    return values


def on_first(action: Callable[[], None]) -> None:
    """Runs `action` in the first process alone. All wait for it, and all get its error."""
    failure = None
    try:
        if rank() == 0:
            action()
    except Exception as error:
        failure = error
    if failure := gather(failure)[0]:
        raise failure


def average_gradients(parameters: Iterable[Tensor]) -> None:
    if not active():
        return
    small = []
    for parameter in parameters:
        if (grad := parameter.grad) is None:
            continue
        if grad.is_sparse:
            parameter.grad = _sparse_mean(grad.coalesce())
        elif grad.numel() < _BUCKET:
            small.append(grad)
        else:
            dist.all_reduce(grad.div_(size()))
    if small:
        bucket = torch.cat([grad.flatten() for grad in small]).div_(size())
        dist.all_reduce(bucket)
        for grad, part in zip(small, bucket.split([g.numel() for g in small]), strict=True):
            grad.copy_(part.view(grad.shape))


def _sparse_mean(grad: Tensor) -> Tensor:
    counts = gather(grad.values().shape[0])

    def everyones(own: Tensor) -> Tensor:
        padded = torch.cat([own, own.new_zeros(max(counts) - len(own), *own.shape[1:])])
        parts = [torch.empty_like(padded) for _ in counts]
        dist.all_gather(parts, padded)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    rows, values = everyones(grad.indices()[0]), everyones(grad.values())
    return torch.sparse_coo_tensor(rows[None], values / size(), grad.shape, check_invariants=False)
