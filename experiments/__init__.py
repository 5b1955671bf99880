"""Benchmarks, on the public API only. Run them with `python -m experiments.NAME`."""
