"""Spares Triton's interpreter the work that it repeats, which is most of its time."""

import dataclasses

import triton.language as tl
from triton.runtime import interpreter


def install(patch):
    _patch_the_language_once(patch)
    _build_each_type_once(patch)
    # Outside Triton's debug mode, the overflow checks are computed and then thrown away.
    builder = interpreter.interpreter_builder
    patch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))


def _patch_the_language_once(patch):
    """The interpreter patches all of `tl` again at each call of one jitted function from another.
    Once for each module in a launch is enough."""
    scopes = {}

    def patch_language(function, original=interpreter._patch_lang):
        if function.__module__ not in scopes:
            scopes[function.__module__] = original(function)
        return scopes[function.__module__]

    def launch(executor, *args, original=interpreter.GridExecutor.__call__, **kwargs):
        scopes.clear()
        return original(executor, *args, **kwargs)

    patch.setattr(interpreter, "_patch_lang", patch_language)
    patch.setattr(interpreter.GridExecutor, "__call__", launch)


def _build_each_type_once(patch):
    blocks, tensors, dtypes = {}, {}, {}

    def new_block(block, element, shape, original=tl.block_type.__init__):
        if (key := (element.name, *map(int, shape))) not in blocks:
            original(block, element, shape)
            blocks[key] = dict(vars(block))
        vars(block).update(blocks[key], element_ty=element)

    def new_tensor(tensor, handle, type, original=tl.tensor.__init__):
        if type.name not in tensors:
            original(tensor, None, type)
            tensors[type.name] = dict(vars(tensor))
        vars(tensor).update(tensors[type.name], handle=handle, type=type, dtype=type.scalar)

    def numpy_dtype(type, original=interpreter._get_np_dtype):
        if type.name not in dtypes:
            dtypes[type.name] = original(type)
        return dtypes[type.name]

    patch.setattr(interpreter, "_get_np_dtype", numpy_dtype)
    patch.setattr(tl.block_type, "__init__", new_block)
    patch.setattr(tl.tensor, "__init__", new_tensor)
