"""Builds the read expressions for JSON and JSON Lines files."""

import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from ..errors import WorkspaceError
from .parquet import convert_text_columns
from .read_expression import Code, ReadExpression, format_literal
from .table_reader import ReadResult
from .text_sample import TextSample

# By default pandas parses "007" as 7 and a column named "modified" as dates, and loses float precision.
_LOSSLESS_OPTIONS = {"dtype": False, "precise_float": True}
_MAX_DEPTH = 4


def is_json_lines(text: str) -> bool:
    first, _, rest = text.strip().partition("\n")
    return bool(rest) and first[:1] + first.rstrip()[-1:] in ("{}", "[]") and rest.lstrip()[:1] == first[0]


def read_json(path: str, sample: TextSample, is_lines: bool) -> dict[str, ReadResult]:
    """Read each table in `sample`, keyed by its dotted path in the document."""
    options, is_complete = sample.build_read_options(path), not sample.description
    expression = ReadExpression("read_json", path, options, source=sample.create_buffer())
    if is_lines:
        numbered = enumerate(io.StringIO(sample.text, newline=None), 1)
        records = [_parse_json(path, line, n if is_complete else 0) for n, line in numbered if line.strip()]
        expressions = {"": _adapt_to_records(expression.with_options(lines=True), records, "")}
    else:
        expressions = dict(_find_tables(expression, _parse_json(path, sample.text, 1)))
    if not expressions:
        raise WorkspaceError(f"{path} is valid JSON, but holds no records. Export it again.")
    return {name: _read_table(expression, is_complete) for name, expression in expressions.items()}


def _parse_json(path: str, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + text.rstrip().count("\n", 0, error.pos)
        location = f" in line {line}" if first_line else ""
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        raise WorkspaceError(
            f"{path} is not valid JSON{location}: {reason}. If it was cut short, export it again."
        ) from None


def _find_tables(expression: ReadExpression, document: Any) -> Iterator[tuple[str, ReadExpression]]:
    if isinstance(document, list) and document:
        # Some APIs return [{"page": 1}, [records]].
        pages = [n for n, part in enumerate(document) if _is_records(part)] if len(document) == 2 else []
        if len(pages) == 1:
            yield "", _adapt_to_records(expression, document[pages[0]], f"[{pages[0]}]")
        else:
            yield "", _adapt_to_records(expression, document, "")
    if not isinstance(document, dict) or not document:
        return
    values = list(document.values())
    if {"columns", "data"} <= document.keys() <= {"columns", "data", "index"}:
        yield "", expression.with_options(orient="split")
    elif document.keys() == {"schema", "data"} and "pandas_version" in document["schema"]:
        yield "", expression.with_options(orient="table")
    elif lists := list(_find_record_lists(document, ())):
        for keys, records in lists:
            subscript = "".join(f"[{format_literal(key)}]" for key in keys)
            yield ".".join(keys), _adapt_to_records(expression, records, subscript)
    elif columnar := _find_columnar_keys(document):
        series = expression.with_options(typ="series", convert_axes=False)
        for key in columnar:
            yield key, replace(series, prefix="pd.DataFrame(", suffix=f"[{format_literal(key)}])")
    elif all(isinstance(value, dict) for value in values):
        # pandas writes {column: {row: value}}, in which the values of one object are of one type.
        numbered_rows = all(key.isdigit() for key in values[0]) and not all(key.isdigit() for key in document)
        is_mixed = not _is_homogeneous(next(iter(value.values()), None) for value in values)
        if numbered_rows or (is_mixed and all(_is_homogeneous(value.values()) for value in values)):
            yield "", expression
        else:
            by_index = expression.with_options(orient="index", convert_axes=False)
            yield "", by_index.with_suffix('.reset_index(names="key")')
    elif _is_columnar(document, min_columns=1):
        yield "", expression
    else:
        series = expression.with_options(typ="series")
        yield "", replace(series, prefix="pd.json_normalize(", suffix=".to_dict())")


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(record, dict) for record in value)


def _is_columnar(value: Any, min_columns: int) -> bool:
    """Return whether `value` is an object of at least `min_columns` lists of equal length."""
    lists = list(value.values()) if isinstance(value, dict) else []
    return len(lists) >= min_columns and all(isinstance(x, list) and len(x) == len(lists[0]) for x in lists)


def _find_columnar_keys(document: dict[str, Any]) -> list[str]:
    """Return the keys whose values are columnar tables. Objects with identical keys are rows or columns."""
    key_sets = {tuple(value) if isinstance(value, dict) else () for value in document.values()}
    if len(key_sets) == 1 < len(document):
        return []
    return [key for key, value in document.items() if _is_columnar(value, min_columns=2)]


def _is_homogeneous(values: Iterable[Any]) -> bool:
    return len({isinstance(value, str) for value in values if value is not None}) <= 1


def _find_record_lists(
    document: dict[str, Any], keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    for key, value in document.items():
        if _is_records(value):
            yield (*keys, key), value
        elif isinstance(value, dict) and len(keys) < _MAX_DEPTH and len(document) <= 50:
            yield from _find_record_lists(value, (*keys, key))


def _adapt_to_records(expression: ReadExpression, records: list[Any], subscript: str) -> ReadExpression:
    if all(isinstance(record, list) for record in records):
        has_header = len(records) > 1 and all(isinstance(cell, str) for cell in records[0])
        promote_header = ".pipe(lambda d: d[1:].set_axis(d.iloc[0].tolist(), axis=1)).infer_objects()"
        return expression.with_suffix(promote_header) if has_header else expression
    fields = [field for record in records if isinstance(record, dict) for field in _walk_fields(record)]
    is_nested = any(isinstance(value, dict) for _, value in fields)
    # One missing value makes the column float, which cannot represent a long id exactly.
    long_ids = sorted({path for path, value in fields if type(value) is int and abs(value) > 2**53})
    if long_ids and any(type(value) is int and not -(2**63) <= value < 2**64 for _, value in fields):
        raise WorkspaceError(
            f"{expression.path} has a whole number of over 64 bits, which pandas cannot read from JSON. "
            "Export it with such numbers in quotes, or as CSV."
        )
    if not (subscript or is_nested or long_ids):
        return expression
    series = expression.with_options(typ="series", **({"convert_axes": False} if subscript else {}))
    ids = format_literal({".".join(path): _build_string_array(path) for path in long_ids})
    prefix = f"(lambda rows: pd.json_normalize(rows).assign(**{ids}))(" if long_ids else "pd.json_normalize("
    return replace(series, prefix=prefix, suffix=f"{subscript or '.tolist()'})")


def _walk_fields(record: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in record.items():
        yield (*path, key), value
        if isinstance(value, dict):
            yield from _walk_fields(value, (*path, key))


def _build_string_array(path: tuple[str, ...]) -> Code:
    value = "row"
    for key in path[:-1]:
        value = f"({value}.get({format_literal(key)}) or {{}})"
    return Code(f'pd.array([{value}.get({format_literal(path[-1])}) for row in rows], dtype="string")')


def _read_table(expression: ReadExpression, is_complete: bool) -> ReadResult:
    options = dict(_LOSSLESS_OPTIONS)
    if expression.options.get("orient") == "table":
        del options["dtype"]  # The file's schema declares the dtypes.
    frame = expression.with_options(**options).evaluate()
    if is_complete and frame.size < 200_000:
        for option in list(options):
            reduced = {name: value for name, value in options.items() if name != option}
            if _produces_frame(expression.with_options(**reduced), frame):
                options = reduced
    return convert_text_columns(expression.with_options(**options), frame, is_complete)


def _produces_frame(expression: ReadExpression, frame: pd.DataFrame) -> bool:
    try:
        return bool(expression.evaluate().equals(frame))
    except ValueError, TypeError, OverflowError:
        return False
