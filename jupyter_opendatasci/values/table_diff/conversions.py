"""Casts two vectors to a common type without loss, so that a converted value equals its original."""

import logging
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from .vectors import PRESENT, UNCONVERTED, Vector, load_vector

NUMBER_PATTERN = r"[-+]?(?:(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|inf)"
"""Excludes leading zeros, which a conversion would discard."""
LONG_INTEGER_PATTERN = r"[-+]?[0-9]{16,100}"
_MAX_EXACT_INTEGER = 2**53
_FORMAT_SAMPLE_SIZE = 200
_logger = logging.getLogger(__name__)


def align_vectors(first: Vector, second: Vector) -> tuple[Vector, Vector]:
    """Return both vectors with comparable `data`."""
    if first.kind == second.kind:
        return _align_dtypes(first, second)
    kinds = {first.kind, second.kind}
    if "object" in kinds:
        return replace(first.to_objects(), kind="object"), replace(second.to_objects(), kind="object")
    if second.kind == "text":
        return align_vectors(second, first)[::-1]
    if first.states.all() or second.states.all() or not kinds & {"text", "scalar"}:
        zeros = [replace(v, kind="number", data=np.zeros(len(v.states), np.int8)) for v in (first, second)]
        return _mark_unconverted(zeros[0], first.states == PRESENT), zeros[1]
    if first.kind != "text":
        return first.to_objects(), second.to_objects()
    if second.kind == "number" and second.data.dtype.kind in "iuf":
        return align_vectors(_parse_numbers(first, second.data.dtype), second)
    if second.kind == "datetime":
        return _align_dtypes(_parse_dates(first, second), second)
    texts = [
        replace(v, kind="text", data=np.array([str(cell).lower() for cell in v.to_objects().data], object))
        for v in (first, second)
    ]
    return texts[0], texts[1]


def _mark_unconverted(vector: Vector, mask: Any) -> Vector:
    return replace(vector, states=np.where(mask, np.int8(UNCONVERTED), vector.states))


def _align_dtypes(first: Vector, second: Vector) -> tuple[Vector, Vector]:
    if bool(first.zone) != bool(second.zone):
        first, second = _to_local_time(first), _to_local_time(second)
    if first.data.dtype == second.data.dtype:
        return first, second
    if first.kind != "text":
        dtype = np.result_type(first.data, second.data)
        casts = [
            replace(vector, data=vector.data.astype(dtype))
            for vector in (first, second)
            if _fits(vector, dtype)
        ]
        if len(casts) == 2:
            return casts[0], casts[1]
    return first.to_objects(), second.to_objects()


def _fits(vector: Vector, dtype: Any) -> bool:
    """Return whether `dtype` represents every value of `vector` exactly."""
    data = vector.get_present()
    if data.dtype.kind in "iu" and dtype.kind in "fc" and len(data):
        return max(int(data.max()), -int(data.min())) <= _MAX_EXACT_INTEGER
    try:
        return data.dtype.kind not in "mM" or bool((data.astype(dtype).astype(data.dtype) == data).all())
    except OverflowError:
        return False


def _to_local_time(vector: Vector) -> Vector:
    if not vector.zone:
        return vector
    local = pd.DatetimeIndex(vector.data).tz_localize("UTC").tz_convert(vector.zone).tz_localize(None)
    return replace(vector, data=local.to_numpy(), zone=None)


def _parse_numbers(vector: Vector, dtype: Any) -> Vector:
    """Parse the text in `vector`, ignoring currency signs, padding and thousands separators."""
    text, is_present = pd.Series(vector.data, dtype="str"), vector.states == PRESENT
    is_valid = text.str.fullmatch(NUMBER_PATTERN).to_numpy(bool)
    if (is_present & ~is_valid).any():
        text = text.str.replace(r"[\s$€£¥]", "", regex=True).str.replace(r",([0-9]{3})\b", r"\1", regex=True)
        is_valid = text.str.fullmatch(NUMBER_PATTERN).to_numpy(bool)
    with np.errstate(over="ignore"):
        numbers = text.where(is_valid).to_numpy(float).astype(dtype if dtype.kind == "f" else float)
    parsed = Vector("number", numbers, vector.states)
    large = text[np.abs(numbers) >= 1e15]
    if len(integers := large[large.str.fullmatch(LONG_INTEGER_PATTERN)]):
        parsed = parsed.to_objects()
        parsed.data[integers.index] = [int(cell) for cell in integers]
    return _mark_unconverted(parsed, is_present & ~is_valid)


def _parse_dates(vector: Vector, dates: Vector) -> Vector:
    """Parse the text in `vector` with the format that yields the most values of `dates`."""
    codes, texts = pd.factorize(vector.data)
    sample, expected = texts[:: len(texts) // _FORMAT_SAMPLE_SIZE + 1], pd.Series(_to_local_time(dates).data)

    def parse_texts(values: Any, date_format: str) -> Vector:
        try:
            parsed = pd.to_datetime(values, format=date_format, errors="coerce")
        except ValueError:
            _logger.debug("Date strings have mixed offsets, so they are parsed as UTC.")
            parsed = pd.to_datetime(values, format=date_format, errors="coerce", utc=True)
        return load_vector(parsed.array if parsed.tz else parsed.to_numpy())

    def count_matches(date_format: str) -> int:
        return int(expected.isin(_to_local_time(parse_texts(sample, date_format)).get_present()).sum())

    with warnings.catch_warnings(action="ignore"):
        guesses = [
            guess_datetime_format(text[:100], dayfirst=is_day_first)
            for text in sample[:5]
            for is_day_first in (False, True)
        ]
    date_format = max(dict.fromkeys(["ISO8601", *filter(None, guesses)]), key=count_matches)
    parsed = parse_texts(texts, date_format).take_rows(np.maximum(codes, 0))
    is_invalid = (parsed.states != PRESENT) & (vector.states == PRESENT)
    return _mark_unconverted(replace(parsed, states=vector.states), is_invalid)
