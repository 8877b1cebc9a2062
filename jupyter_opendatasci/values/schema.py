"""Extracts the type, size and columns of values for `privacy="schema"`. The output is not yet filtered."""

import types
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from .type_info import get_class_name, get_mro_names

MAX_COLUMNS = 200
_MAX_VARIABLES = 30


class ValueSchema(Struct):
    name: str
    """Empty for the value of a step's last expression."""
    module: str
    kind: str
    size: list[int] = []
    dtype: str = ""
    columns: list[tuple[list[str], str]] = []
    """The levels of the label and the dtype of each column."""


def split_label(label: Any) -> list[str]:
    return [str(level) for level in label] if isinstance(label, tuple) else [str(label)]


def get_labels(value: Any) -> list[Any]:
    names = get_mro_names(value)
    if "pandas.DataFrame" in names or "polars.DataFrame" in names:
        return list(value.columns)
    if "pandas.Series" in names or "polars.Series" in names:
        return [] if value.name is None else [value.name]
    if "numpy.ndarray" in names:
        return list(value.dtype.names or ())
    return list(value.schema.names) if "pyarrow.Table" in names else []


def build_schemas(values: Mapping[str, Any], displayed_value: Any) -> list[ValueSchema]:
    """Return the schemas of a step's variables, `values`, and of its last expression, `displayed_value`."""
    pairs = [pair for pair in values.items() if not isinstance(pair[1], types.ModuleType)][:_MAX_VARIABLES]
    if displayed_value is not None:
        pairs.append(("", displayed_value))
    return [_build_schema(name, value) for name, value in pairs]


def _build_schema(name: str, value: Any) -> ValueSchema:
    names = get_mro_names(value)
    schema = ValueSchema(name, str(type(value).__module__), get_class_name(type(value)))
    if "pandas.DataFrame" in names or "polars.DataFrame" in names:
        pairs = zip(list(value.columns)[:MAX_COLUMNS], list(value.dtypes), strict=False)
        schema.size = list(value.shape)
        schema.columns = [(split_label(label), str(dtype)) for label, dtype in pairs]
    elif {"pandas.Series", "pandas.Index", "polars.Series", "numpy.ndarray"} & set(names):
        schema.size, schema.dtype = list(value.shape), str(value.dtype)
    elif type(value) in (list, tuple, dict, set):
        schema.size = [len(value)]
    return schema
