"""Metrics, and the folder layouts of the benchmarks."""
