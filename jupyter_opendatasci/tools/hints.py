"""Builds hints for the most common model errors. A hint that does not apply is an empty string."""

import difflib
import itertools
import re
from typing import Any

from ..concurrency import run_on_caller_thread
from ..values.type_info import get_mro_names
from ..workspace.base import BaseWorkspace

_MAX_PROMPT_CHARACTERS = 10_000


async def build_table_hint(workspace: BaseWorkspace) -> str:
    """Return a hint that names the loaded DataFrames, for a model that tries to read a file instead."""
    names = ", ".join(list(await run_on_caller_thread(lambda: _find_dataframes(workspace)))[:5])
    return f"Data is already loaded in: {names}. Use that directly, and read no file." if names else ""


async def build_column_hint(workspace: BaseWorkspace, requested: str) -> str:
    """Return a hint that names the columns whose labels resemble `requested`."""
    columns = await run_on_caller_thread(lambda: _list_columns(workspace))
    labels = {label.strip().casefold() for _, label in columns}
    closest = difflib.get_close_matches(requested.strip().casefold(), labels, 1, 0.8)
    matches = [_format_column(n, c) for n, c in columns if c != requested and c.strip().casefold() in closest]
    return f"There is no column {requested!r}. Did you mean {' or '.join(matches[:3])}?" if matches else ""


async def build_spelling_hint(workspace: BaseWorkspace, prompt: str) -> str:
    """Return a hint that names the columns that `prompt` spells with different case or padding."""
    lowered = prompt[:_MAX_PROMPT_CHARACTERS].casefold()

    def is_misspelled(label: str) -> bool:
        normalized = label.strip().casefold()
        if len(normalized) < 3 or normalized not in lowered or (label == label.strip() and label in prompt):
            return False
        return bool(re.search(rf"(?<!\w){re.escape(normalized)}(?!\w)", lowered))

    columns = await run_on_caller_thread(lambda: _list_columns(workspace))
    matches = [_format_column(name, label) for name, label in columns if is_misspelled(label)]
    return f"Write these columns exactly so: {', '.join(matches[:5])}." if matches else ""


def _format_column(frame: str, label: str) -> str:
    return f"{frame}[{label!r}]" + " (with the space)" * (label != label.strip())


def _list_columns(workspace: BaseWorkspace) -> list[tuple[str, str]]:
    frames = itertools.islice(_find_dataframes(workspace).items(), 20)
    return [(name, c) for name, frame in frames for c in frame.columns[:2_000] if isinstance(c, str)]


def _find_dataframes(workspace: BaseWorkspace) -> dict[str, Any]:
    return {
        name: value
        for name, value in workspace.get_visible_variables().items()
        if get_mro_names(value)[0] in ("pandas.DataFrame", "polars.DataFrame")
        and not (name.startswith("_") or name in workspace.hidden_identifiers.names)
    }
