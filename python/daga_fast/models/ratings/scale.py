"""The scale of the rating and of each criterion."""

import numpy as np
import torch
from torch import Tensor, nn


class Scale(nn.Module):
    """Of some columns of values. Models work on standard values: mean 0 and spread 1."""

    mean: Tensor
    spread: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        for name in ("mean", "spread", "lowest", "highest"):
            self.register_buffer(name, torch.ones(columns, dtype=torch.float64))

    def measure(self, values: np.ndarray) -> None:
        """From [rows, columns], with NaN for an empty cell."""
        for column, cells in enumerate(values.astype(float).T):
            given = cells[~np.isnan(cells)] if not np.isnan(cells).all() else np.zeros(1)
            self.mean[column], self.spread[column] = given.mean(), given.std() or 1.0
            self.lowest[column], self.highest[column] = given.min(), given.max()

    def standard(self, values: np.ndarray) -> np.ndarray:
        return ((values - array(self.mean)) / array(self.spread)).astype(np.float32)

    def unbounded(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `standard`."""
        return values * array(self.spread) + array(self.mean)

    def natural(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `standard`, kept within the scale."""
        return self.unbounded(values).clip(array(self.lowest), array(self.highest))


def array(buffer: Tensor) -> np.ndarray:
    return buffer.cpu().numpy()


def store(buffer: Tensor, values: np.ndarray) -> None:
    buffer.copy_(torch.from_numpy(values))
