"""Formats cells and outputs for the model: truncated, redacted, and without values under schema privacy."""

import re

from ..config import OpenDataSciConfig
from ..formatting import truncate_middle
from ..messages import Output
from ..redaction import redact
from .cells import Cell

# An unterminated string, or an f-string with nested quotes, matches to the end of the source.
_LITERAL_PATTERN = re.compile(
    r"""(?P<quote>'''|\"\"\"|['"])(?:\\.?|\{[^{}'"]*+(?P=quote).*|(?!(?P=quote)).)*+(?:(?P=quote)|\Z)"""
    r"|\#[^\n]*|\b\d[\w.]*|(?:^[ \t]*|(?<==\s)|(?<==))[!%][^\n]*",
    re.DOTALL | re.MULTILINE,
)


def format_source(cell: Cell, config: OpenDataSciConfig) -> str:
    """Return the redacted source of `cell`. Schema privacy hides literals and prose, which can be data."""
    if config.privacy == "full":
        return redact(cell.source)
    if cell.kind != "code" or cell.source.lstrip().startswith("%%"):
        return "…"
    return _LITERAL_PATTERN.sub(lambda match: '"…"' if match["quote"] else "…", cell.source)


def format_outputs(outputs: list[Output], config: OpenDataSciConfig, limit: int) -> str:
    if config.privacy == "full":
        return truncate_middle(redact("\n".join(output.text.rstrip() for output in outputs)), limit)
    errors = (re.match(r"[A-Za-z_][\w.]{0,80}(?=:)", o.text) for o in outputs if o.kind == "error")
    return (
        "".join(f"{error[0]}. " for error in errors if error) + "Outputs are hidden by the privacy setting."
    )
