"""Builds and validates the read expression for a CSV or Excel table."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from ..errors import WorkspaceError
from .column_inference import PANDAS_MISSING, InferredColumn
from .profile import quote_values
from .read_expression import Code, Conversion, ReadExpression, evaluate_code, format_literal
from .table_layout import Layout

TEXT_DTYPE = Code("str")


@dataclass
class ReadResult:
    """A read expression and the frame that it evaluates to."""

    expression: ReadExpression
    frame: pd.DataFrame
    columns: Sequence[InferredColumn] = ()
    warnings: list[str] = field(default_factory=list)

    def with_methods(self, methods: str) -> ReadResult:
        """Append the method calls in `methods` to `expression`, and apply them to `frame`."""
        frame = evaluate_code(f"frame{methods}", frame=self.frame)
        return ReadResult(self.expression.with_suffix(methods), frame, self.columns, self.warnings)


@dataclass
class ReadPlan:
    """The structure and column types that were inferred for a table, before conversion."""

    expression: ReadExpression
    columns: list[InferredColumn]
    row_count: int
    is_complete: bool
    has_empty_rows: bool
    row_filter: str = ""
    """Method calls that drop the rows that the reader cannot skip. Those rows prevent native parsing."""


def build_header_options(layout: Layout) -> dict[str, object]:
    """Return the pandas options that skip to the first data row of `layout` and set the column names."""
    uses_header = layout.header is not None and layout.names is None
    skipped = [n for n in range(layout.start) if n != layout.header or not uses_header] + layout.skipped
    options: dict[str, object] = {}
    if skipped:
        options["skiprows"] = len(skipped) if skipped == list(range(len(skipped))) else skipped
    if layout.names:
        options["names"] = deduplicate_names(layout.names)
    return options if uses_header else options | {"header": None}


def validate_read_plan(plan: ReadPlan, warnings: list[str]) -> ReadResult:
    """Return the shortest expression that produces the row count and column types of `plan`."""
    for expression in _generate_candidates(plan):
        try:
            frame = expression.evaluate()
        except ValueError, KeyError:
            continue
        if len(frame) == plan.row_count and all(_has_expected_dtype(c, frame[c.name]) for c in plan.columns):
            return _finalize_result(plan, ReadResult(expression, frame, plan.columns, warnings))
    raise WorkspaceError(
        f"pandas cannot read {plan.expression.path} as one table. Remove stray quotes, or export it again."
    )


def _has_expected_dtype(inferred: InferredColumn, column: pd.Series) -> bool:
    if inferred.kind == "number":
        return is_numeric_dtype(column)
    return inferred.kind != "date" or is_datetime64_any_dtype(column)


def _generate_candidates(plan: ReadPlan) -> Iterator[ReadExpression]:
    base = plan.expression.with_options(**_build_na_options(plan)).with_suffix(plan.row_filter)
    if plan.has_empty_rows:
        base = base.with_suffix('.dropna(how="all", ignore_index=True)')
    if not plan.row_filter:
        yield _add_conversions(base, plan, _find_native_conversions(plan))
    explicit = _add_conversions(base, plan, {})
    yield explicit
    if base.function == "read_csv":
        yield explicit.with_options(engine="python")


def _build_na_options(plan: ReadPlan) -> dict[str, object]:
    labels = {text for column in plan.columns for text in column.false_missing}
    if plan.is_complete and not any(column.warnings for column in plan.columns if column.false_missing):
        labels = set()
    missing = {c.name: c.missing if labels else c.missing - PANDAS_MISSING for c in plan.columns}
    options: dict[str, object] = {"keep_default_na": False} if labels else {}
    markers = {text for texts in missing.values() for text in texts}
    has_labels = any(column.kind == "text" for column in plan.columns)
    if labels & markers or (markers - PANDAS_MISSING and has_labels):
        blank = {""} if labels else set()
        options["na_values"] = {name: sorted(s | blank) for name, s in missing.items() if s | blank}
    elif labels or markers:
        options["na_values"] = sorted(markers | {""} if labels else markers)
    return options


def _find_native_conversions(plan: ReadPlan) -> dict[Hashable, dict[str, str]]:
    """Return the reader options for each column that pandas can parse without a conversion."""
    is_csv = plan.expression.function == "read_csv"
    numbers = [(c, c.number_format) for c in plan.columns if c.kind == "number" and c.number_format]
    decimal = "," if is_csv and any(c.decimal == "," for c, f in numbers if f.marks) else "."
    native: dict[Hashable, dict[str, str]] = {}
    for column, number_format in numbers:
        separators = number_format.marks - {column.decimal}
        # `thousands` drops its mark at any position, so it would parse an unsampled 1,5 as 15.
        is_safe = not separators or (is_csv and plan.is_complete)
        if number_format.is_native and is_safe and (column.decimal == decimal or not number_format.marks):
            native[column.name] = {"thousands": "".join(separators)} if separators else {}
            native[column.name] |= {"decimal": decimal} if decimal == "," else {}
    for column in (c for c in plan.columns if is_csv and c.kind == "date"):
        if column.date_format.is_native and column.cleanup == Conversion():
            native[column.name] = {"date_format": column.date_format.format}
    return native


def _add_conversions(
    base: ReadExpression, plan: ReadPlan, native: dict[Hashable, dict[str, str]]
) -> ReadExpression:
    formats = {name: options["date_format"] for name, options in native.items() if "date_format" in options}
    marks = {k: mark for options in native.values() for k, mark in options.items() if k != "date_format"}
    conversions = {c.name: c.build_conversion(plan.is_complete) for c in plan.columns if c.name not in native}
    conversions = {name: conversion for name, conversion in conversions.items() if conversion != Conversion()}
    texts = [c.name for c in plan.columns if c.kind == "code" or (c.kind != "text" and c.name in conversions)]
    expression = base.with_options(**marks)
    if texts:
        dtype = TEXT_DTYPE if len(texts) == len(plan.columns) > 1 else dict.fromkeys(texts, TEXT_DTYPE)
        expression = expression.with_options(dtype=dtype)
    if formats:
        distinct = set(formats.values())
        date_format = distinct.pop() if len(distinct) == 1 else formats
        expression = expression.with_options(parse_dates=list(formats), date_format=date_format)
    return expression.with_conversions(conversions)


def _finalize_result(plan: ReadPlan, result: ReadResult) -> ReadResult:
    """Append the column selection, integer casts and renames that depend on the frame of `result`."""
    methods, frame = "", result.frame
    names = [column.name for column in plan.columns]
    empty = [c.name for c in plan.columns if c.kind == "empty" and plan.row_count and plan.is_complete]
    unnamed = [name for name in empty if str(name).startswith("Unnamed: ")]
    if named := [name for name in empty if name not in unnamed]:
        result.warnings.append(f"These columns have no values: {quote_values(named)}.")
    if list(frame.columns) != names:
        methods += f"[{format_literal(names)}]"
    if unnamed:
        methods += f".drop(columns={format_literal(unnamed)})"
    if plan.has_empty_rows and plan.is_complete:
        ints = [c.name for c in plan.columns if c.number_format and c.decimal not in c.number_format.marks]
        ints = [name for name in ints if frame[name].dtype == float and _fits_integers(frame[name])]
        methods += f".astype({format_literal(dict.fromkeys(ints, 'int64'))})" if ints else ""
    padded = [name for name in names if isinstance(name, str) and name != name.strip()]
    if padded and len({str(name).strip() for name in names}) == len(names):
        are_strings = all(isinstance(name, str) for name in names)
        mapper = "str.strip" if are_strings else format_literal({name: name.strip() for name in padded})
        methods += f".rename(columns={mapper})"
    return result.with_methods(methods)


def _fits_integers(column: pd.Series) -> bool:
    return bool(((column % 1 == 0) & (column.abs() < 2**53)).all())


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Fill in blank `names` and number the duplicates as pandas does."""
    result: dict[str, None] = {}
    for index, name in enumerate(names):
        base = unique = name if name.strip() else f"Unnamed: {index}"
        count = 0
        while unique in result:
            count += 1
            unique = f"{base}.{count}"
        result[unique] = None
    return list(result)
