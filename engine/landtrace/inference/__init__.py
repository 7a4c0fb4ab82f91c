"""Inference: the plan of blocks and tiles, the device runtime and the pipeline."""
