"""Dropout for the rivals that is cheap on a CPU."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """torch's CPU dropout draws a random double for each element, on one thread. This takes four
    elements from each 64-bit draw, which rounds the rate to a multiple of 2^-16."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and 0 < self.p < 1) or torch.compiler.is_compiling():
            return super().forward(input)
        bits = input.new_empty((input.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: input.numel()].view(input.shape)
        kept = draws.ge_(min(int(self.p * 2**16), 2**16 - 1) - 2**15)
        return input * kept.to(input.dtype) * (1 / (1 - self.p))
