"""The panel in which changes and polygons are accepted or rejected, one by one."""
