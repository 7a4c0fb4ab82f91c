"""The model file and its card, and the starter models."""
