"""Keeps the sandbox's settings and its copies of the user's modules equal to those of the user's kernel."""
