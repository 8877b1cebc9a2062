"""Formats counts and byte sizes, and truncates long text."""

import re
from collections.abc import Callable, Sequence
from typing import Any

MAX_LISTED_ITEMS = 5
_IDENTIFIER = re.compile(r"[^\W\d]\w*")


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_list(items: Sequence[Any], format_item: Callable[[Any], str] = str) -> str:
    """Join the first `items` with commas, and count the others."""
    rest = len(items) - MAX_LISTED_ITEMS
    return ", ".join(map(format_item, items[:MAX_LISTED_ITEMS])) + f" and {rest:,} more" * (rest > 0)


def format_bytes(size: float) -> str:
    if size == 1:
        return "1 byte"
    for unit in ("bytes", "KB", "MB"):
        if size < 1000:
            return f"{size:,.0f} {unit}"
        size /= 1000
    return f"{size:,.1f} GB"


def find_identifiers(text: str) -> list[str]:
    """Return the substrings of `text` that could be variable names."""
    return _IDENTIFIER.findall(text)


def truncate(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def truncate_middle(text: str, limit: int, advice: str = "") -> str:
    """Keep at most `limit` characters from both ends of `text`, around a line with the omitted count."""
    if len(text) <= limit:
        return text
    # Cut at a nearby line boundary if there is one, so that a truncated number is not read as another.
    half = limit // 2
    head, tail = text[:half], text[len(text) - half :]
    head = head[:newline] if (newline := head.rfind("\n", half // 2)) > 0 else head
    tail = tail[tail.find("\n", 0, half // 2) + 1 :]
    return f"{head}\n[… {len(text) - len(head) - len(tail):,} characters left out{advice} …]\n{tail}"
