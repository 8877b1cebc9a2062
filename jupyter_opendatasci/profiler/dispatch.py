"""Profiles a file of any supported format. It parses untrusted data, so it runs in the sandbox."""

import os
import re
from typing import Any

import msgspec
import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from ..errors import WorkspaceError
from ..formatting import truncate
from .column_inference import InferredColumn
from .delimited import read_delimited
from .excel import read_workbook
from .json_records import is_json_lines, read_json
from .parquet import read_parquet
from .profile import MAX_EXAMPLE_LENGTH, Column, Profile, Table, quote_values
from .read_expression import format_literal
from .table_reader import ReadResult
from .text_sample import sample_text

# Workbooks and JSON documents cannot be sampled, so their size is limited.
MAX_DOCUMENT_BYTES = 200_000_000
_READER_PACKAGES = {".xls": "xlrd", ".xlsb": "pyxlsb", ".ods": "odfpy", ".parquet": "pyarrow"}
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def profile_path(path: str) -> Profile:
    """Profile the file at `path`. Raise `WorkspaceError` if it cannot be read as a table."""
    if not os.path.isfile(path):
        raise WorkspaceError(f"{path} is not a file. Name one data file, not a directory.")
    try:
        return _profile_by_format(path)
    except WorkspaceError:
        raise
    except ImportError as error:
        suffix = os.path.splitext(path)[1].lower()
        package = _READER_PACKAGES.get(suffix, error.name or "openpyxl").partition(".")[0]
        raise WorkspaceError(f"Reading {path} needs {package}. Install it: pip install {package}") from None
    except Exception as error:
        # Readers raise arbitrary exceptions for a corrupt file, and their messages can quote its values.
        raise WorkspaceError(
            f"{path} cannot be read as a table ({type(error).__name__}). It may be cut short, damaged, "
            "protected by a password or of another kind: export it again as CSV, Excel, Parquet or JSON."
        ) from error


def _profile_by_format(path: str) -> Profile:
    with open(path, "rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        result, row_count = read_parquet(path)
        sampled = f"the first {len(result.frame):,} rows" if len(result.frame) < row_count else ""
        return msgspec.structs.replace(_build_profile(path, {"": result}), rows=row_count, sampled=sampled)
    if path.lower().endswith(".zip"):
        raise WorkspaceError(f"{path} is a zip archive. Unpack it, and name a data file from it.")
    if magic in _WORKBOOK_MAGICS:
        if os.path.getsize(path) > MAX_DOCUMENT_BYTES:
            raise WorkspaceError(f"{path} is a workbook of over 200 MB. Save it as CSV or Parquet.")
        return _build_profile(path, read_workbook(path))
    sample = sample_text(path)
    head = sample.text.lstrip()[:200]
    if not head:
        raise WorkspaceError(f"{path} is empty. Export it again.")
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    if re.match(r"(?i)<(?:!doctype|html|\?xml|table)", head):
        raise WorkspaceError(f"{path} holds HTML or XML, perhaps from a failed download. Export it as CSV.")
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\[\s*[\[{]|\{\s*"', head):
        is_single_record = suffix in (".jsonl", ".ndjson") and "\n" not in sample.text.strip()
        is_lines = is_single_record or is_json_lines(sample.text)
        if sample.description and not is_lines:
            sample = sample_text(path, max_full_read_bytes=MAX_DOCUMENT_BYTES)
            if sample.description:
                raise WorkspaceError(f"{path} is one JSON document of over 200 MB. Save it as JSON Lines.")
        profile = _build_profile(path, read_json(path, sample, is_lines))
    else:
        profile = _build_profile(path, {"": read_delimited(path, sample)})
    rows_per_line = profile.rows / sample.line_count if sample.is_estimated else 1
    profile.rows += round(sample.omitted_line_count * rows_per_line)
    profile.rows_estimated, profile.sampled = sample.is_estimated, sample.description
    profile.warnings += sample.warnings
    return profile


def _build_profile(path: str, tables: dict[str, ReadResult]) -> Profile:
    # A cover sheet or a list of notes often comes before the data.
    largest = max(table.frame.size for table in tables.values())
    name = next(name for name, table in tables.items() if table.frame.size * 3 >= largest)
    main = tables.pop(name)
    inferred = {str(column.name).strip(): column for column in main.columns}
    warnings = _collect_warnings(main)
    if main.frame.empty:
        warnings.append("The table has no rows.")
    if tables:
        others = quote_values(tables)
        warnings.insert(0, f"This is the table {quote_values([name])}. The file also has {others}.")
    other_tables = []
    tables_by_warning: dict[str, list[str]] = {}
    for name, table in tables.items():
        labels = list(map(str, table.frame.columns))
        other_tables.append(Table(name, len(table.frame), labels, table.expression.format_code()))
        for warning in _collect_warnings(table):
            tables_by_warning.setdefault(warning, []).append(name)
    warnings += [f"In {quote_values(names)}: {warning}" for warning, names in tables_by_warning.items()]
    return Profile(
        path=path,
        rows=len(main.frame),
        columns=[_profile_column(label, values, inferred) for label, values in main.frame.items()],
        read=main.expression.format_code(),
        warnings=warnings,
        other_tables=other_tables,
    )


def _collect_warnings(table: ReadResult) -> list[str]:
    """Return the warnings of `table`, starting with those about ambiguous columns."""
    ambiguous = [w for c in table.columns if c.alternatives for w in c.warnings]
    return ambiguous + table.warnings + [w for c in table.columns if not c.alternatives for w in c.warnings]


def _profile_column(name: object, values: pd.Series, inferred: dict[str, InferredColumn]) -> Column:
    non_null = values.dropna()
    column = Column(str(name), str(values.dtype), missing=len(values) - len(non_null))
    if is_datetime64_any_dtype(values) or (is_numeric_dtype(values) and not is_bool_dtype(values)):
        column.distinct = non_null.nunique()
        if len(non_null):
            column.range = (_format_bound(non_null.min()), _format_bound(non_null.max()))
    else:
        counts = non_null.astype(str).value_counts()
        column.distinct = len(counts)
        column.examples = tuple(truncate(str(text), MAX_EXAMPLE_LENGTH) for text in counts.index[:5])
    for option, conversion in inferred.get(str(name).strip(), InferredColumn(name)).alternatives.items():
        column.readings[option] = f"df[{format_literal(name)}] = {conversion.format_code('df', name)}"
    return column


def _format_bound(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
