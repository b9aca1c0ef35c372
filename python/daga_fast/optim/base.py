"""What our optimizers share."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Optimizer(torch.optim.Optimizer):
    """One group of parameters with a rate, and no hooks.

    torch's versions of these methods import its compiler, which adds seconds to every training.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float) -> None:
        self.parameters = list(parameters)
        self.defaults = {"lr": rate}
        self.param_groups = [{"params": self.parameters, "lr": rate}]
        self.state = defaultdict(dict)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters:
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.zero_()

    def state_dict(self) -> dict[str, Any]:
        return {
            "state": {i: self.state[p] for i, p in enumerate(self.parameters) if p in self.state}
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.state.clear()
        for i, state in state_dict["state"].items():
            parameter = self.parameters[i]
            self.state[parameter] = {name: t.to(parameter.device) for name, t in state.items()}
