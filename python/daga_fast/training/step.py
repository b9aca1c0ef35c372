"""One optimizer step: eager, or on a GPU as the replay of one CUDA graph."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..optim.cpu_adam import CpuAdam
from ..runtime import slow_calls
from . import distributed

_WARM_UP = 2  # eager steps, which compile the Triton kernels and create the optimizers' state


class Step:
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
        self._eager_steps = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._batch = self._result = torch.empty(0)

    def scale_rates(self, share: float) -> None:
        """Sets each learning rate to this share of its first value."""
        for optimizer in self.optimizers:
            rate = optimizer.defaults["lr"] * share
            for group in optimizer.param_groups:
                group["lr"] = group["lr"].fill_(rate) if torch.is_tensor(group["lr"]) else rate

    def _run(self, batch: Any) -> Tensor:
        for parameter in self.parameters:
            parameter.grad = None
        loss = self.loss(batch)
        waiting = self.optimizers
        if isinstance(waiting[0], CpuAdam) and not distributed.active():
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
            if self._eager_steps < _WARM_UP:
                return self._warm_up(batch)
            if self._graph is None or batch.shape != self._batch.shape:
                self._graph, self._batch = torch.cuda.CUDAGraph(), batch.clone()
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._result = self._run(self._batch)
            self._batch.copy_(batch)
            self._graph.replay()
            return self._result

    def _warm_up(self, batch: Tensor) -> Tensor:
        if not self._eager_steps:
            self._stream = torch.cuda.Stream()
        self._eager_steps += 1
        self._stream.wait_stream(torch.cuda.current_stream())
        before = slow_calls.total()
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            loss = self._run(batch)
        torch.cuda.synchronize()
        # The references wait on the host, which a graph cannot hold.
        self.graphed = slow_calls.total() == before
        return loss
