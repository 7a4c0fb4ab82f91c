"""Benchmarks: `python3 tasks.py bench`. docs/speed.md has the figures."""
