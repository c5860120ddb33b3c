"""Measurements. Run each as `python -m benchmarks.NAME --help`; docs/benchmarks.md holds the results."""
