"""One optimizer step: eager, or on a GPU as the replay of one CUDA graph."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..optim import Adam
from ..runtime import slow_calls
from . import distributed

_WARM_UP = 2  # eager steps, which compile the Triton kernels and create the optimizers' state


class Step:
    """With `static`, batches are tensors on a GPU and `loss` does no work on the host."""

    def __init__(
        self,
        loss: Callable[[Any], Tensor],
        optimizers: list[torch.optim.Optimizer],
        static: bool = False,
    ) -> None:
        self.loss, self.optimizers = loss, optimizers
        self.parameters = [
            p for o in optimizers for group in o.param_groups for p in group["params"]
        ]
        self.graphed = static and not distributed.active()
        self._replay: _Replay | None = None

    def scale_rates(self, share: float) -> None:
        """Sets each learning rate to this share of its first value."""
        for optimizer in self.optimizers:
            rate = optimizer.defaults["lr"] * share
            for group in optimizer.param_groups:
                if torch.is_tensor(group["lr"]):
                    group["lr"].fill_(rate)
                elif group["lr"] != rate:
                    group["lr"], self._replay = rate, None  # a graph holds the old number

    def _run(self, batch: Any) -> Tensor:
        for parameter in self.parameters:
            parameter.grad = None
        loss = self.loss(batch)
        waiting = self.optimizers
        if isinstance(waiting[0], Adam) and not distributed.active():
            waiting[0].descend(loss)
            waiting = waiting[1:]
        else:
            loss.backward()
            distributed.average_gradients(self.parameters)
        for optimizer in waiting:
            optimizer.step()
        return loss.detach()

    def __call__(self, batch: Any) -> Tensor:
        """The loss, which the next step may overwrite."""
        if not self.graphed:
            return self._run(batch)
        with torch.cuda.device(batch.device):
            if self._replay is None or not self._replay.fits(batch):
                self._replay = _Replay(batch)
            slow_before = slow_calls.total()
            loss = self._replay.step(self._run, batch)
        # The references wait on the host, which a graph cannot hold.
        self.graphed = slow_calls.total() == slow_before
        return loss


class _Replay:
    """The steps on batches of one shape: eager ones first, then replays of their graph.

    Triton compiles a kernel for the sizes and the alignment of its arguments, and must not do so
    during a capture. Each shape therefore warms up by itself, on the very tensor that is captured.
    """

    def __init__(self, like: Tensor) -> None:
        self.batch = torch.empty_like(like)
        self.stream = torch.cuda.Stream()
        self.eager_steps = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def fits(self, batch: Tensor) -> bool:
        return batch.shape == self.batch.shape and batch.dtype == self.batch.dtype

    def step(self, run: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        self.batch.copy_(batch)
        if self.eager_steps < _WARM_UP:
            return self._warm_up(run)
        if self.graph is None:
            graph = torch.cuda.CUDAGraph()
            # Other threads of the caller's may go on using the GPU.
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.loss = run(self.batch)
            self.graph = graph
        self.graph.replay()
        return self.loss

    def _warm_up(self, run: Callable[[Tensor], Tensor]) -> Tensor:
        self.eager_steps += 1
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            loss = run(self.batch)
        torch.cuda.synchronize()
        return loss
