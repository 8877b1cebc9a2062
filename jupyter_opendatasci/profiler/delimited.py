"""Builds the read expression for delimited text, such as CSV and TSV."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from .cell_types import Row, get_nonblank
from .column_inference import infer_column_types
from .dialect import split_text
from .read_expression import ReadExpression
from .table_layout import Layout, find_layout
from .table_reader import TEXT_DTYPE, ReadPlan, ReadResult, build_header_options, validate_read_plan
from .text_sample import TextSample

# A comma or space delimiter implies a decimal point. Other delimiters occur with either decimal mark.
_DEFAULT_DECIMALS = {",": {".": ".", ",": "."}, " ": {".": "."}}


def read_delimited(path: str, sample: TextSample) -> ReadResult:
    is_complete = not sample.description
    rows, dialect, warnings = split_text(path, sample.text)
    layout = find_layout(rows, is_complete)
    top_index = layout.start if layout.header is None else layout.header
    skipped = set(layout.skipped)
    body = [row for n, row in enumerate(rows[layout.start : layout.stop], layout.start) if n not in skipped]
    body = [row for row in body if _is_row(row)]
    options = {key: value for key, value in dialect.items() if key != "delimiter"}
    if dialect["delimiter"] != ",":
        options = {"sep": dialect["delimiter"]} | options
    options |= sample.build_read_options(path)
    if options.get("encoding") == "utf-8-sig" and not top_index:
        del options["encoding"]
    if top_index and "\n" not in sample.text[:100_000]:
        options["engine"] = "python"  # The C parser miscounts blank lines that end in a carriage return.
    _align_columns(layout, rows[top_index], body, options)
    options |= build_header_options(layout)
    expression = ReadExpression("read_csv", path, options, source=sample.create_buffer())
    row_filter = ""
    if footer_count := sum(map(_is_row, rows[layout.stop :])):
        if is_complete:
            expression = expression.with_options(skipfooter=len(rows) - layout.stop, engine="python")
        else:
            row_filter = f".iloc[:-{footer_count}]"  # `skipfooter` needs a parser too slow for large files.
    if layout.skipped and not is_complete:
        expression = expression.with_options(**build_header_options(replace(layout, skipped=[])))
        name = f"d.columns[{(index := len(rows[top_index]) - 1)}]"
        row_filter += f".loc[lambda d: d.iloc[:, {index}] != {name}].reset_index(drop=True)"
    names = list(expression.with_options(nrows=1, skipfooter=0, dtype=TEXT_DTYPE).evaluate().columns)
    nonblank = [row for row in body if any(row) and "".join(row).strip()]
    texts = {
        name: dict.fromkeys(row[index] if index < len(row) else "" for row in body)
        for index, name in enumerate(names)
    }
    columns = infer_column_types(texts, _DEFAULT_DECIMALS.get(dialect["delimiter"], {}))
    has_empty_rows = len(nonblank) < len(body) and len(names) > 1
    row_count = len(nonblank if has_empty_rows else body)
    plan = ReadPlan(expression, columns, row_count, is_complete, has_empty_rows, row_filter)
    return validate_read_plan(plan, warnings + layout.warnings)


def _is_row(row: Row) -> bool:
    """Return whether pandas reads `row`. It skips blank lines, but not lines that contain only delimiters."""
    return len(row) > 1 or bool(row and row[0].strip(" \t"))


def _align_columns(layout: Layout, header: Row, body: Sequence[Row], options: dict[str, object]) -> None:
    """Adjust `layout` and `options` so that rows longer or shorter than `header` align with their columns."""
    widths = Counter(map(len, body))
    max_width = max(widths, default=0)
    width = len(header)
    if short_count := sum(count for length, count in widths.items() if length < width):
        if short_count == 1 and len(body[-1]) < width:
            layout.warn("The last row has too few cells. The file may have been cut short.")
        elif any(get_nonblank(row[min(widths) :]) for row in body):
            layout.warn(f"Rows with fewer cells than the header: {short_count:,}. Their ends are missing.")
    if max_width <= width:
        return
    long_count = sum(bool(get_nonblank(row[width:])) for row in body)
    if not long_count and len(body[0]) == max_width == width + 1:
        options["index_col"] = False
        return
    names = [""] * width if layout.header is None else layout.names or list(header)
    if long_count and set(widths) == {width + 1} and len({row[0] for row in body}) == len(body) > 1:
        layout.names = ["row name", *names]
        layout.warn(
            "Each row has one cell more than the header. The first is taken for its name, which is wrong "
            "if a decimal comma has split a number."
        )
    else:
        layout.names = names + [""] * (max_width - width)
        if long_count:
            layout.warn(
                f"Rows with more cells than the header: {long_count:,}. They spill into unnamed columns. "
                "If a cell holds a separator without quotes, the values after it are in the wrong columns."
            )
