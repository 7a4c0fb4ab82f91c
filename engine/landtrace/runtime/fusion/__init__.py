"""Faster forms of a network: fused kernels, CUDA graphs and compiling."""

WINOGRAD_CHUNK = 4
"""Winograd copies channels so many at a time, as one complex128."""
