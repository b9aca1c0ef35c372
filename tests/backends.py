"""How the tests choose the kernels that the ops run on."""

import torch

from daga_fast.runtime import CpuBackend, GpuBackend, backends, buffers

INSTRUCTION_SETS = CpuBackend.instruction_sets()


def use_instruction_set(patch, name):
    patch.setitem(backends.BACKENDS, CpuBackend.device, CpuBackend(name))


def use_new_gpu(patch):
    """A GPU backend that has seen no device yet."""
    device = torch.device("cuda", 0)
    patch.setitem(backends.BACKENDS, device, GpuBackend(device))


def poison_pooled_buffers(patch):
    def borrow(size, original=buffers._borrow):
        block = original(size)
        block.fill(255)
        return block

    patch.setattr(buffers, "_borrow", borrow)
