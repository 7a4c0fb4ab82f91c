"""Faster forms of a network: fused kernels, CUDA graphs and compiling."""
