"""Faster forms of a network: fused kernels, CUDA graphs and compiling."""

LANES = 16
"""The values in a SIMD vector. It stands here so that choosing a kernel does not load Numba."""
