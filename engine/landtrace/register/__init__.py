"""Comparing mapped buildings with a building register."""
