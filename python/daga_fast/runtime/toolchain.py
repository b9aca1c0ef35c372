"""What this installation lacks for a GPU. Each answer says how to get it; None is nothing."""

import importlib
import importlib.util
import os
import shutil

import torch

OLDEST_FOR_TRITON = (8, 0)


def cuda_problem() -> str | None:
    if torch.version.hip or importlib.util.find_spec("daga_fast._cuda") is None:
        return (
            "daga_fast was built without its CUDA kernels; install the CUDA toolkit "
            "(https://developer.nvidia.com/cuda-downloads), put nvcc on PATH and reinstall"
        )
    return None


def triton_problem() -> str | None:
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed; run `pip install triton`"
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return "Triton needs a C compiler; install gcc or clang, or name one in CC"
    return None


def triton_start_problem(capability: tuple[int, int]) -> str | None:
    """Starts Triton's driver, which compiles a small C module the first time."""
    if capability < OLDEST_FOR_TRITON:
        return "Triton needs compute capability {}.{}, and this GPU has {}.{}".format(
            *OLDEST_FOR_TRITON, *capability
        )
    try:
        triton = importlib.import_module("triton")
        if not triton.knobs.runtime.interpret:
            triton.runtime.driver.active.get_current_target()
    except Exception as error:  # it raises whatever its compiler and its loader do
        return f"Triton cannot start ({error}); it needs a C compiler and Python's headers"
    return None
