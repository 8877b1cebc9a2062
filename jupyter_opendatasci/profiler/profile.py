"""Defines a file's profile and formats it for the model."""

from collections.abc import Iterable
from typing import Annotated

import msgspec

from ..formatting import truncate
from ..redaction.names import NameClass, classify_name
from ..redaction.suspicion import could_be_secret

MAX_EXAMPLE_LENGTH = 60
_SECTION_OVERHEAD = 40  # The length of a short title plus "and 9,999 more".
Count = Annotated[int, msgspec.Meta(ge=0)]


class Column(msgspec.Struct, omit_defaults=True):
    name: str
    dtype: str
    missing: Count | None = None
    distinct: Count | None = None
    range: tuple[str, str] | None = None
    examples: tuple[str, ...] = ()
    readings: dict[str, str] = {}
    """For an ambiguous column, the statement that converts `df` under each interpretation."""


class Table(msgspec.Struct):
    """Another sheet of a workbook, or another list of records in a JSON document."""

    name: str
    rows: Count
    columns: list[str]
    read: str


class Profile(msgspec.Struct, kw_only=True):
    path: str
    rows: Count
    rows_estimated: bool = False
    columns: list[Column]
    read: str
    """A pandas expression that reads the whole file, using only `pd`."""
    warnings: list[str] = []
    """The first line of a warning holds no value from the file. A second line may quote some."""
    sampled: str = ""
    """The part of a large file that `columns` describes, or "" if the whole file was read."""
    other_tables: list[Table] = []

    def __post_init__(self) -> None:
        """Drop the values that could be secrets. Decoding runs this too, so it covers cached profiles."""
        for column in self.columns:
            if any(could_be_secret(column.name, example) for example in column.examples):
                column.examples = ()
            if classify_name(column.name) is NameClass.CERTAIN or "pin" in column.name.lower().split("_"):
                column.range = None
        # A warning's second line can quote a whole row.
        has_secret_column = any(classify_name(column.name) >= NameClass.AMBIGUOUS for column in self.columns)
        lines = (warning.partition("\n") for warning in self.warnings)
        self.warnings = [
            first if has_secret_column or could_be_secret("", values) else first + newline + values
            for first, newline, values in lines
        ]

    def describe(self, include_values: bool = True, budget: int = 6000) -> str:
        """Format the profile in `budget` characters. The read expression is included even if it is longer.

        With `include_values=False`, the text has names, types and counts, but no value from the file.
        """
        about = "about " if self.rows_estimated else ""
        text = (
            f"{self.path}: {about}{self.rows:,} rows × {len(self.columns):,} columns\n"
            f"Read it with exactly this code:\n```python\ndf = {self.read}\n```\n"
        )
        if self.sampled:
            text += f"The figures below describe a sample: {self.sampled}.\n"
        questions = [_format_question(column) for column in self.columns if column.readings]
        warnings = [w.replace("\n", " ") if include_values else w.partition("\n")[0] for w in self.warnings]
        tables = [
            f"{t.name!r}, {t.rows:,} rows × {len(t.columns)} columns: {t.read}" for t in self.other_tables
        ]
        for title, lines, fraction in (
            ("Do not guess. Before you use one of these columns, ask the user:", questions, 0.5),
            ("Warnings:", warnings, 0.4),
            ("Other tables in the file:", tables, 0.4),
        ):
            text += _format_section(title, lines, (budget - len(text)) * fraction)
        remaining = budget - len(text)
        columns = [_format_column(column, include_values) for column in self.columns]
        if sum(len(line) + 3 for line in columns) > remaining - _SECTION_OVERHEAD:
            columns = [f"{column.name!r} {column.dtype}" for column in self.columns]
        return (text + _format_section("Columns:", columns, remaining)).rstrip()


class StampedProfile(msgspec.Struct):
    """A profile and the stamp that identifies the file version it describes."""

    stamp: str
    profile: Profile


def _format_section(title: str, lines: list[str], budget: float) -> str:
    budget -= len(title) + _SECTION_OVERHEAD / 2
    if not lines or budget < 0:
        return ""
    included = []
    for line in lines:
        if len(line) + 3 <= budget:
            budget -= len(line) + 3
            included.append(line)
    if len(included) < len(lines):
        included.append(f"and {len(lines) - len(included):,} more")
    return title + "".join(f"\n- {line}" for line in included) + "\n"


def _format_question(column: Column) -> str:
    choices = "".join(f"\n  If {option}: {code}" for option, code in column.readings.items())
    return f"Is {column.name!r} written with the {' or the '.join(column.readings)}?{choices}"


def _format_column(column: Column, include_values: bool) -> str:
    parts = [column.dtype]
    if column.missing:
        parts.append(f"{column.missing:,} missing")
    if column.range is None and column.distinct:
        parts.append(f"{column.distinct:,} distinct")
    if include_values and column.range:
        parts.append(" to ".join(column.range))
    if include_values and column.examples:
        parts.append(f"such as {quote_values(column.examples)}")
    return f"{column.name!r}: {', '.join(parts)}"


def quote_values(texts: Iterable[object], limit: int = 5) -> str:
    """Quote the first `limit` of `texts`, each truncated and on one line."""
    items = [repr(truncate(str(text), MAX_EXAMPLE_LENGTH)) for text in texts]
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")
