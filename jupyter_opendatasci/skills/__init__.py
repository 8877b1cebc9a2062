"""Markdown skills that the model loads on demand, and the project instructions in `AGENTS.md`."""
