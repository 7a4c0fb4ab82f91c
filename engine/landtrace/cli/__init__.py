"""The commands, and the worker that the QGIS plugin talks to."""
