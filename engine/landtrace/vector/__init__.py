"""Polygons: traced per block, joined across blocks, drawn, and written."""
