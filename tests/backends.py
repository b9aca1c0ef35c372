"""How the tests choose the kernels that the ops run on."""

from daga_fast.runtime import backends, buffers

INSTRUCTION_SETS = backends.Cpu.instruction_sets()


def use_instruction_set(patch, name):
    patch.setitem(backends.BACKENDS, "cpu", backends.Cpu(name))


def use_new_gpu(patch):
    """A GPU backend that has seen no device yet."""
    patch.setitem(backends.BACKENDS, "cuda", backends.Gpu())


def poison_pooled_buffers(patch):
    def borrow(size, original=buffers._borrow):
        block = original(size)
        block.fill(255)
        return block

    patch.setattr(buffers, "_borrow", borrow)
