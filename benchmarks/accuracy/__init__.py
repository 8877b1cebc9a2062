"""Measures answer accuracy on a dataset in DABench's format."""
