"""Training for Landtrace's networks. It imports the engine; the engine never imports it."""
