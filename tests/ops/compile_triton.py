"""Finds every configuration that the ops launch a Triton kernel in, and compiles it for real GPUs.

It prints JSON for test_triton_compiles.py, and is a program because Triton chooses between
compiling and interpreting on import.
"""

import importlib
import itertools
import json
import math
import pkgutil
import warnings
from contextlib import suppress
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton._C.libtriton import ir, nvidia, passes
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptx_version_from_options
from triton.compiler import ASTSource, make_backend

from daga_fast import kernels, ops
from daga_fast.ops.selfcheck import CHECKS, compare
from daga_fast.ops.selfcheck.cases import CASES, Inputs
from daga_fast.optim.selfcheck import adam_errors, sampled_errors, training_cases

from ..gpu.standin import CUDA, stand_in_gpu

ARCHITECTURES = 80, 86, 89, 90, 120
# The ops choose the same tiles on every GPU. The one with the least shared memory gets every
# configuration, and the others those whose tiles no other configuration's exceed.
TIGHTEST = 86
DTYPES = torch.float32, torch.bfloat16, torch.float16
# Tiles are powers of two, so each of these stands for the widths below it. The last ones are past
# every limit. Multiples of 16 are aligned, which lets Triton pipeline and so takes the most memory.
WIDTHS = 16, 32, 64, 128, 192, 256, 512, 1024
FACTOR_WIDTHS = 16, 32, 64, 128, 256
ROWS = 16, 32, 64


class Configuration(NamedTuple):
    source: ASTSource
    target: GPUTarget
    options: dict

    @property
    def kernel(self):
        return name_of(self.source.fn)

    @property
    def tiles(self):
        names = self.source.fn.arg_names
        return {names[path[0]]: v for path, v in self.source.constants.items() if type(v) is int}

    @property
    def types(self):
        """What sets a configuration apart, besides the sizes of its tiles."""
        modes = {path: v for path, v in self.source.constants.items() if type(v) is not int}
        return self.kernel, self.target.arch, repr((self.source.signature, modes))

    def on(self, architecture):
        options = {**self.options, "arch": f"sm{architecture}"}
        return Configuration(self.source, GPUTarget("cuda", architecture, 32), options)

    def __str__(self):
        pointers = {t for t in self.source.signature.values() if str(t).startswith(("*f", "*b"))}
        return f"{self.kernel} on sm_{self.target.arch}, {sorted(pointers)}, {self.tiles}"


def name_of(kernel):
    return f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}"


def defined_kernels():
    modules = pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}.")
    members = [m for one in modules for m in vars(importlib.import_module(one.name)).values()]
    names = {name_of(member) for member in members if isinstance(member, triton.JITFunction)}
    return sorted(name for name in names if name.endswith("_kernel"))


def call(op, dtype, **sizes):
    if op == "adam":
        adam_errors(training_cases(Inputs(**sizes), CUDA, dtype), CUDA, dtype)
        return
    if op == "sampled_cross_entropy":
        sampled_errors(Inputs(**sizes), CUDA, dtype)
        return
    for case in CASES[op](Inputs(**sizes)):
        with suppress(IndexError):  # no kernel has run, so the ids that it returns are anything
            compare.evaluate(case, case.op, CUDA, dtype)


def sweep(op):
    """The sizes to call `op` with."""
    yield from ({"rows": rows, "width": 64} for rows in ROWS[:-1])
    if op == "factor_mlp":
        pairs = itertools.product(FACTOR_WIDTHS, repeat=2)
        yield from ({"rows": ROWS[-1], "width": width, "hidden": hidden} for width, hidden in pairs)
    else:
        widths = (192,) if op == "adam" else WIDTHS  # its own kernels have one size of tile
        yield from ({"rows": ROWS[-1], "width": width} for width in widths)


def launched_on(architecture):
    """The configurations of a sweep over the sizes, and those with every size 1."""
    found, target = [], GPUTarget("cuda", architecture, 32)

    def collect(source, target, options, **_):
        found.append(Configuration(source, target, options))

    driver = SimpleNamespace(
        get_current_device=lambda: architecture,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: target,
    )
    triton.runtime.driver.set_active(driver)
    with (
        stand_in_gpu(capability=divmod(architecture, 10)),
        mock.patch("triton.compiler.compile", collect),
    ):
        uses_triton = []
        for op in CHECKS:  # Triton makes a constant of any argument that is 1
            before = len(found)
            call(op, torch.float32, rows=1, width=1, hidden=1)
            uses_triton += [op] * (len(found) > before)
        smallest = found.copy()
        found.clear()
        for op in uses_triton:
            for dtype, sizes in itertools.product(DTYPES, sweep(op)):
                call(op, dtype, **sizes)
    return distinct(found), distinct(smallest)


def distinct(configurations):
    """One for each set of types, tiles and options: the one with the most aligned arguments."""
    by_alignment = sorted(configurations, key=lambda one: sum(map(len, one.source.attrs.values())))
    return list({(c.types, repr((c.tiles, c.options))): c for c in by_alignment}.values())


def shared_bytes(configuration):
    """Triton's own passes up to the one that lays out shared memory, a small part of a compile."""
    source, target, options = configuration
    backend, context = make_backend(target), ir.context()
    options = backend.parse_options(options)
    ir.load_dialects(context)
    backend.load_dialects(context)
    builders = backend.get_codegen_implementation(options), backend.get_module_map()
    module = source.make_ir(target, options, *builders, context)
    module = backend.make_ttir(module, {}, options, target.arch)
    module = backend.make_ttgir(module, {}, options, target.arch)
    manager, ptx = ir.pass_manager(context), get_ptx_version_from_options(options, target.arch)
    passes.convert.add_scf_to_cf(manager)
    nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(manager, target.arch, ptx)
    manager.run(module, "shared memory")
    return module.get_int_attr("ttg.shared")


def whole_compile(configuration):
    binary = triton.compile(*configuration)
    return {
        "configuration": str(configuration),
        "kernel": configuration.kernel,
        "cubin_bytes": len(binary.asm["cubin"]),
        "shared_bytes": binary.metadata.shared,
        "shared_bytes_by_shortcut": shared_bytes(configuration),
    }


def largest(configurations):
    def exceeds(one, other):
        alike = one.tiles != other.tiles and one.types == other.types
        return alike and all(one.tiles[name] >= size for name, size in other.tiles.items())

    return [c for c in configurations if not any(exceeds(other, c) for other in configurations)]


def main():
    warnings.simplefilter("ignore", ops.SlowPathWarning)
    swept, smallest = launched_on(TIGHTEST)
    fits = [
        {
            "configuration": str(one.on(architecture)),
            "kernel": one.kernel,
            "architecture": architecture,
            "shared_bytes": shared_bytes(one.on(architecture)),
        }
        for architecture in ARCHITECTURES
        for one in (swept if architecture == TIGHTEST else largest(swept))
    ]
    # To machine code: each kernel with its sizes 1, and with small tiles, in bfloat16 if it can.
    swept.sort(key=lambda one: ("bf16" in str(one), -math.prod(one.tiles.values())))
    chosen = [{one.kernel: one for one in some}.values() for some in (smallest, swept)]
    binaries = [whole_compile(one.on(90)) for one in itertools.chain(*chosen)]
    print(json.dumps({"kernels": defined_kernels(), "fits": fits, "binaries": binaries}))


if __name__ == "__main__":
    main()
