"""Seeds for the kernels, and the bits of csrc/shared/random.h for the references."""

import torch
from torch import Tensor

_LOW = 0xFFFFFFFF


def draw_seeds(count: int, device: torch.device) -> tuple[Tensor, ...]:
    """From torch's generator, in one launch."""
    return torch.randint(1 << 62, (count,), device=device).unbind()


def seed_for(like: Tensor, seed: Tensor | None) -> Tensor:
    """The caller's seed, or a new one from torch's generator. It stays on the device, so every
    replay of a CUDA graph draws another."""
    if seed is None:
        return torch.randint(1 << 62, (), device=like.device)
    if seed.dtype != torch.int64 or seed.numel() != 1 or seed.device != like.device:
        raise ValueError(f"seed must be one int64 on {like.device}")
    return seed.reshape(()) if seed.dim() else seed


def _scramble(x: Tensor) -> Tensor:
    x = (x ^ (x >> 16)) * 0x21F0AAAD & _LOW
    x = (x ^ (x >> 15)) * 0x735A2D97 & _LOW
    return x ^ (x >> 15)


def random_bits(seed: Tensor, a: Tensor, b: Tensor | int) -> Tensor:
    seed = seed.reshape(())
    stream = _scramble((_scramble((a ^ seed) & _LOW) + (seed >> 32)) & _LOW)
    return _scramble((stream ^ b) & _LOW)


def kept(rate: float, seed: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return random_bits(seed, a, b) >> 8 >= int(rate * (1 << 24))


def dropout(x: Tensor, rate: float, seed: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
    if seed is None:
        return x
    return x * kept(rate, seed, a, b) * dropout_gain(rate)


def dropout_gain(rate: float) -> float:
    return 1 / (1 - rate) if rate < 1 else 0.0
