"""Handing QGIS's layers to the engine, and the engine's results back to the map."""
