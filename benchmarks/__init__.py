"""Benchmarks, run from the checkout. docs/benchmarks.md has the commands and the results."""
