"""Applies file changes without corrupting the databases and files that a process has open."""
