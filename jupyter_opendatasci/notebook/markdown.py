"""Formats the Markdown of command replies."""

import re
from collections.abc import Sequence

from ..formatting import truncate
from ..turns import Turn


def escape_markdown(text: object) -> str:
    """Return `text` on one line, with Markdown syntax escaped."""
    return re.sub(r"[\\`*\[\]<>|$~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(str(text).split()))


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, [":--"] * len(header), *rows])


def format_code_block(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def quote_prompt(turn: Turn) -> str:
    """Return the truncated prompt of `turn` in quotation marks, without Markdown escaping."""
    return f"“{truncate(turn.prompt, 60)}”"
