"""Tiled inference: the plan, blocks, blending, the block store and the executors."""
