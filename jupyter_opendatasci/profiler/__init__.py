"""Infers the pandas expression that reads a data file. Runs in the sandbox."""
