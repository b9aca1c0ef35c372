"""Triton kernels and their launchers. `daga_fast.ops` checks the arguments and calls them."""
