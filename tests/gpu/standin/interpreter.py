"""Mends Triton's interpreter: bfloat16 arithmetic, and loop bounds."""

import ctypes

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle


def mend(patch):
    _mend_bfloat16(patch)
    _mend_loop_bounds(patch)


def _widen(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _round(values):
    """To the nearest bfloat16, ties to even, as a GPU does."""
    values = np.array(values, np.float32)
    bits = values.view(np.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def _is_bfloat16(value):
    is_bits = isinstance(value, TensorHandle) and value.data.dtype == np.uint16
    return is_bits and value.dtype.scalar.is_bf16()


def _as_float32(value):
    return TensorHandle(_widen(value.data), tl.float32) if _is_bfloat16(value) else value


def _mend_bfloat16(patch):
    """The interpreter holds bfloat16 as uint16: it computes on the bits, and casts by cutting."""

    def in_float32(original, *, rounds):
        def compute(builder, *args):
            if not any(map(_is_bfloat16, args)):
                return original(builder, *args)
            result = original(builder, *map(_as_float32, args))
            if rounds and result.data.dtype == np.float32:
                return TensorHandle(_round(result.data), tl.bfloat16)
            return result

        return compute

    def cast(builder, source, to, original=InterpreterBuilder.cast_impl):
        source = _as_float32(source)
        if to.scalar.is_bf16():
            return TensorHandle(_round(source.data), tl.bfloat16)
        return original(builder, source, to)

    def atomic(builder, op, pointers, values, mask, *rest):
        if not _is_bfloat16(values):
            return plain_atomic(builder, op, pointers, values, mask, *rest)
        assert op == interpreter._ir.ATOMIC_OP.FADD
        before = np.zeros_like(values.data)
        for at in zip(*np.nonzero(mask.data), strict=True):
            cell = ctypes.c_uint16.from_address(int(pointers.data[at]))
            before[at] = cell.value
            cell.value = int(_round(_widen(before[at]) + _widen(values.data[at])))
        return TensorHandle(before, tl.bfloat16)

    def total(reduction, tensor, original=interpreter.ReduceOps.sum):
        if tensor.dtype != tl.bfloat16:
            return original(reduction, tensor)
        return original(reduction, tensor.to(tl.float32)).to(tl.bfloat16)

    plain_atomic = InterpreterBuilder.create_atomic_rmw
    for name in ("unary_op", "binary_op", "create_fma", "create_dot"):
        original = getattr(InterpreterBuilder, name)
        patch.setattr(InterpreterBuilder, name, in_float32(original, rounds=name != "create_dot"))
    patch.setattr(InterpreterBuilder, "cast_impl", cast)
    patch.setattr(InterpreterBuilder, "create_atomic_rmw", atomic)
    patch.setattr(interpreter.ReduceOps, "sum", total)


def _mend_loop_bounds(patch):
    """Triton 3.6 reads a loop's bound as int() of a 1-D array, which new NumPy refuses."""

    def patch_tensor(tensor, scope, original=interpreter._patch_lang_tensor):
        original(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    patch.setattr(interpreter, "_patch_lang_tensor", patch_tensor)
