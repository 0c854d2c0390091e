"""Benchmarks and experiments. Run each from the root of a clone, as `python -m runs.NAME`."""
