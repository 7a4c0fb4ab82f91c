"""Rasters: a scene as the model should see it, and writing the results."""
