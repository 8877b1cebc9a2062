"""Builds the read expression for Parquet, and converts the text columns of Parquet and JSON tables."""

import io
import re
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from .column_inference import InferredColumn, infer_column_types, is_code_name
from .read_expression import Conversion, ReadExpression, format_literal
from .table_reader import ReadResult

MAX_FULL_READ_CELLS = 2_000_000


def convert_text_columns(expression: ReadExpression, frame: pd.DataFrame, is_complete: bool) -> ReadResult:
    """Convert the text columns of `frame`, the result of `expression`, that contain dates or numbers."""
    texts: dict[Hashable, list[str]] = {
        name: list(map(str, series.dropna().unique()))
        for name, series in frame.items()
        if frame.columns.is_unique and isinstance(name, str) and _classify_series(series)
    }
    columns = infer_column_types(texts, {".": "."})
    conversions, is_parquet = {}, expression.function == "read_parquet"
    for column in columns:
        if column.kind == "number":
            _reclassify_numbers(column, texts[column.name], is_parquet, is_complete)
        is_mixed = _classify_series(frame[column.name]) == "mixed"
        if column.kind in ("date", "number"):
            markers = format_literal(dict.fromkeys(sorted(column.missing)))
            to_missing = Conversion(suffix=f".replace({markers})" if column.missing else "")
            if is_mixed:
                to_missing = Conversion(suffix='.map(str, na_action="ignore")').compose(to_missing)
            conversions[column.name] = to_missing.compose(column.build_conversion(is_complete))
        elif column.kind == "text":
            column.warnings.clear()  # They concern missing-value parsing, which only text formats have.
            if column.cleanup != Conversion() and not is_mixed and not is_parquet:
                conversions[column.name] = column.cleanup
    methods = replace(expression, suffix="").with_conversions(conversions).suffix
    return ReadResult(expression, frame, columns).with_methods(methods)


def _reclassify_numbers(
    column: InferredColumn, texts: list[str], is_parquet: bool, is_complete: bool
) -> None:
    """Keep numeric `texts` as text if they may be labels: in Parquet, or like the versions 3.9 and 3.10."""
    number_format = column.number_format
    if not (number_format and number_format.is_native) or column.decimal != "." or "," in number_format.marks:
        return
    widths = {len(text.partition(".")[2]) for text in texts if "." in text}
    if not widths:
        column.kind = "code" if is_parquet or not is_complete or is_code_name(column.name) else "number"
    elif is_parquet or (len(widths) > 1 and any(re.search(r"\.\d+0$", text) for text in texts)):
        column.warnings.clear()
        column.kind = "code"
        column.warn("is stored as text and stays so. If it holds amounts, use pd.to_numeric.", texts)
    else:
        column.warn("is stored as text and is read as numbers. If they are codes, leave that out.", texts)


def _classify_series(column: pd.Series) -> str:
    """Return "text" if `column` has only strings, "mixed" if it has strings and numbers, and otherwise ""."""
    if infer_dtype(column) == "string":
        return "text"
    types = set(map(type, column.dropna())) if column.dtype == object else set()
    return "mixed" if str in types and types <= {str, int, float} else ""


def read_parquet(path: str) -> tuple[ReadResult, int]:
    """Return the result, evaluated on only the first rows of a large file, and the total row count."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    expression = ReadExpression("read_parquet", path)
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        metadata, schema = file.metadata, file.schema_arrow
        groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
        row_count = metadata.num_rows
        cell_count = max(row_count * metadata.num_columns, sum(g.total_byte_size for g in groups) // 20)
        if cell_count > MAX_FULL_READ_CELLS:
            batch = next(file.iter_batches(max(2, row_count * MAX_FULL_READ_CELLS // cell_count // 4)))
            expression = replace(expression, source=io.BytesIO())
            pq.write_table(pa.Table.from_batches([batch], schema), expression.source)
    frame = expression.evaluate()
    if expression.source is not None:
        # A missing value after the sample changes the dtype that pandas gives to the whole column.
        chunks = (group.column(n) for group in groups for n in range(group.num_columns))
        nullable = {c.path_in_schema for c in chunks if c.statistics and c.statistics.null_count}
        widened = {"i": "float64", "u": "float64", "b": "object"}
        kinds = {n: t.kind for n, t in frame.dtypes.items() if n in nullable and isinstance(t, np.dtype)}
        frame = frame.astype({name: widened[kind] for name, kind in kinds.items() if kind in widened})
    # With a missing value, pandas reads integers as floats, which cannot represent a long id exactly.
    integer_names = [field.name for field in schema if pa.types.is_integer(field.type)]
    if (frame.filter(integer_names).select_dtypes(float).abs() >= 2**53).any(axis=None):
        expression = expression.with_options(dtype_backend="numpy_nullable")
        frame = expression.evaluate()
    if any(name is not None for name in frame.index.names):
        expression, frame = expression.with_suffix(".reset_index()"), frame.reset_index()
    return convert_text_columns(expression, frame, expression.source is None), row_count
