"""Formats short previews of values without running the user's code or revealing a credential."""

import itertools
from typing import Any

from ..formatting import truncate
from ..redaction import redact
from ..redaction.names import NameClass, classify_name
from ..redaction.suspicion import could_be_secret
from .type_info import get_class_name, get_library, get_mro_names

WITHHELD_TEXT = "<held back>"
_MAX_CHECKED_CHARACTERS = 1000
_MAX_ITEMS = 5
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}", dict: "{}"}
_SAFE_REPR = frozenset(
    f"{package}.{name}"
    for package, names in {
        "builtins": "NoneType bool float complex range",
        "datetime": "date time datetime timedelta",
        "decimal": "Decimal",
        "fractions": "Fraction",
        "pathlib": "PosixPath WindowsPath PurePosixPath PureWindowsPath",
        "pandas": "Timestamp Timedelta Period Interval NaTType NAType",
        "uuid": "UUID",
    }.items()
    for name in names.split()
)


def format_type(value: Any) -> str:
    """Return the class name of `value`, prefixed with the library for polars and pyarrow types."""
    library, name = get_library(type(value)), get_class_name(type(value))
    return f"{library} {name}" if library in ("polars", "pyarrow") else name


def contains_secret(text: str) -> bool:
    prefix = text[:_MAX_CHECKED_CHARACTERS]
    return redact(prefix) != prefix


def is_possible_secret(name: Any, value: Any) -> bool:
    """Return whether `value`, stored under the variable, key or label `name`, must not be quoted."""
    if type(name) is tuple:
        return any(is_possible_secret(level, value) for level in name or ("",))
    name, cls = name if type(name) is str else "", type(value)
    if cls is str or get_mro_names(value)[0] == "numpy.str_":
        return could_be_secret(name, str(value[:_MAX_CHECKED_CHARACTERS]))
    if cls is int or get_mro_names(value)[0].startswith("numpy.int"):
        return bool(classify_name(name)) and (abs(value) >= 1000 or classify_name(name) is NameClass.CERTAIN)
    return value is not None and cls is not bool and classify_name(name) >= NameClass.AMBIGUOUS


def format_scalar(value: Any, width: int = 60) -> str | None:
    """Format `value` as a literal, or return None if it is not a scalar of a known type."""
    cls, names = type(value), get_mro_names(value)
    if cls is str or names[0] == "numpy.str_":
        prefix = str(value[:_MAX_CHECKED_CHARACTERS])
        return WITHHELD_TEXT if contains_secret(prefix) else repr(prefix[:width]) + "…" * (len(value) > width)
    if cls is int:
        return repr(value) if value.bit_length() < 200 else f"<{value.bit_length():,} bits>"
    if names[0] in _SAFE_REPR and get_library(type(getattr(value, "tzinfo", None))) != "__main__":
        text = repr(value)
    elif names[0].startswith("numpy.") and "numpy.generic" in names and value.dtype.kind in "biufcmM":
        text = str(value)
    else:
        return None
    return WITHHELD_TEXT if contains_secret(text) else truncate(text, 2 * width)


def format_preview(value: Any, width: int = 60, depth: int = 2, name: Any = None) -> str:
    """Format a scalar, the first items of a container, or only the type of any other `value`.

    With `name`, the variable or key of `value`, possible secrets are withheld as well as certain ones.
    """
    if name is not None and is_possible_secret(name, value):
        return WITHHELD_TEXT
    cls = type(value)
    brackets = _BRACKETS.get(cls) if get_library(cls) == "builtins" else None
    if brackets is None:
        return format_scalar(value, width) or f"<{format_type(value)}>"
    if not depth or (not value and cls in (set, frozenset)):
        return f"<{cls.__name__} of {len(value):,}>"
    if cls is dict:
        items = [_format_pair(pair, width, depth) for pair in itertools.islice(value.items(), _MAX_ITEMS)]
    elif cls in (set, frozenset):
        # The iteration order of a set differs between kernels, so only a set that is cheap to sort is shown.
        members = value if len(value) <= 50 else ()
        items = sorted(format_preview(item, width, 0, name) for item in members)[:_MAX_ITEMS]
    else:
        items = [format_preview(item, width, depth - 1, name) for item in value[:_MAX_ITEMS]]
    items += ["…"] * (len(value) > len(items))
    return brackets[0] + ", ".join(items) + "," * (cls is tuple and len(value) == 1) + brackets[1]


def format_label(value: Any) -> str:
    """Format the column label `value` as a literal that code can use."""
    return format_preview(value, 200)


def format_dtype(dtype: Any) -> str:
    """Format `dtype` without the parts that derive from data: categories, fields and fill values."""
    library, class_name = get_library(type(dtype)), get_class_name(type(dtype))
    if library == "polars" and (zone := getattr(dtype, "time_zone", None)):
        return f"{class_name}[{zone}]"
    if library not in ("numpy", "pandas", "pyarrow"):
        return class_name
    if "pandas.SparseDtype" in get_mro_names(dtype):
        return f"Sparse[{dtype.subtype}]"
    text = "structured" if library == "numpy" and getattr(dtype, "names", None) else str(dtype)
    return text.partition("<")[0] if "struct<" in text else text


def _format_pair(pair: tuple[Any, Any], width: int, depth: int) -> str:
    key, value = pair
    value_text = format_preview(value, width, depth - 1, "" if key is None else key)
    return f"{format_preview(key, width, 1, '')}: {value_text}"
