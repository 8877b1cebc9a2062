"""Formats the cells and statistics of a column for display, with secrets masked."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...diffs import CellDiff, ColumnStatistics
from ...redaction import MASK, redact
from ...redaction.names import NameClass, classify_name, is_secret_value
from ..diff_text import clip_text
from ..preview import format_dtype, format_preview, format_scalar
from .columns import Column
from .vectors import PRESENT

_CELL_WIDTH = 40
_MAX_MASKED_CHARACTERS = 5_000


def format_cell(value: Any, names: Sequence[str]) -> str:
    """Format `value` without shortening it. It is masked if one of `names` marks it as a secret."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Timestamp(value) if isinstance(value, np.datetime64) else pd.Timedelta(value)
    if value is None or value is pd.NaT or value is pd.NA:
        return "null" if value is None else str(value)
    if isinstance(value, float | np.floating) and np.isnan(value):
        return "NaN"
    if isinstance(value, str):
        text = str(value[:_MAX_MASKED_CHARACTERS])
    elif isinstance(value, bytes):
        text = repr(value[:_MAX_MASKED_CHARACTERS])
    elif isinstance(value, datetime.date | datetime.time | datetime.timedelta | pd.Period | pd.Interval):
        text = str(value).removesuffix(" 00:00:00")
    else:
        value = value[:10].tolist() if isinstance(value, np.ndarray) and value.ndim else value
        text = format_scalar(value) or format_preview(value, name="")
    if any(classify_name(name) is NameClass.CERTAIN or is_secret_value(name, text) for name in names):
        return MASK
    return f"'{redact(text)}'" if isinstance(value, str) else redact(text)


def build_cell(before: str | None, after: str | None, is_changed: bool = False) -> CellDiff:
    """Return the cell with both texts shortened around their first difference."""
    old, new = (
        None if text is None else clip_text(text, _CELL_WIDTH, other)
        for text, other in ((before, after), (after, before))
    )
    return CellDiff(old, new, is_changed)


def list_names(*columns: Column | None) -> list[str]:
    """Return the strings in the labels of `columns`."""
    labels = (column.label for column in columns if column)
    levels = (level for label in labels for level in (label if type(label) is tuple else [label]))
    return [level for level in levels if type(level) is str]


def compute_statistics(column: Column, names: Sequence[str], *, has_range: bool) -> ColumnStatistics:
    vector = column.vector
    missing_count = int(np.count_nonzero(vector.states != PRESENT))
    statistics = ColumnStatistics(column.name, format_dtype(column.dtype), missing_count)
    if has_range and vector.kind != "object" and len(present := vector.get_present()):
        bounds = [present.min(), present.max()]
        if vector.zone:
            bounds = [pd.Timestamp(bound, tz="UTC").tz_convert(vector.zone) for bound in bounds]
        statistics.minimum, statistics.maximum = (
            clip_text(format_cell(b, names), _CELL_WIDTH) for b in bounds
        )
    return statistics
