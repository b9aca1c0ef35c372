"""Triton kernels and their launchers, which take named tensors and check them."""
