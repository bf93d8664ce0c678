"""Benchmarks, checks and recipes. Run them from a checkout as `python -m tools.NAME`."""
