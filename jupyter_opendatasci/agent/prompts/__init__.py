"""Loads the prompts from the Markdown files in this package."""

import functools
from pathlib import Path


@functools.cache
def load_prompt(name: str) -> str:
    return Path(__file__).with_name(f"{name}.md").read_text(encoding="utf-8").strip()
