"""Serialisation of threads, and the stores that persist them."""
