"""From class pixels to polygons along pixel edges, block by block."""
