"""Describes values and their changes for the change card. The text includes labels and short scalars."""

import logging
from typing import Any

from ..diffs import TableDiff
from ..formatting import format_list, pluralize
from .description import describe_shape
from .fingerprint import try_fingerprint
from .preview import format_label, format_scalar, format_type
from .table_adapters import adapt_table, is_table
from .type_info import get_mro_names

_MAX_COMPARED_ITEMS = 10_000
_logger = logging.getLogger(__name__)


def describe_value(value: Any) -> str:
    """Return a text such as "DataFrame, 10,000 rows × 8 columns, 12 missing"."""
    if (text := format_scalar(value, 40)) is not None:
        return "None" if value is None else f"{format_type(value)}, {text}"
    table = adapt_table(value)
    missing = table.count_missing() if table else 0
    return describe_shape(value) + (f", {missing:,} missing" if missing else "")


def diff_values(before: Any, after: Any, name: str = "") -> tuple[str, TableDiff | None]:
    """Return a one-line summary of the change to the variable `name`, and for tables the row-level diff."""
    old, new = adapt_table(before), adapt_table(after)
    if old and new and type(old) is type(new) and old.is_series == new.is_series:
        from .table_diff import diff_tables

        try:
            summary, diff = diff_tables(old, new, name)
        except Exception as error:  # Comparing cells can raise anything, which must not fail the turn.
            _logger.warning("Cannot compare two tables: %s", type(error).__name__)
            return f"{describe_value(before)} → {describe_value(after)}; values could not be compared", None
        if summary:
            types = f"{format_type(before)} → {format_type(after)}; " * (type(before) is not type(after))
            return types + summary, diff
    return _describe_diff(before, after), None


def _describe_diff(before: Any, after: Any) -> str:
    if type(before) is not type(after):
        return f"{describe_value(before)} → {describe_value(after)}"
    old, new = format_scalar(before, 40), format_scalar(after, 40)
    if old != new:
        return f"{old} → {new}"
    fingerprint = try_fingerprint(before)
    if fingerprint and fingerprint == try_fingerprint(after):
        return "unchanged"
    try:
        if changes := _list_changes(before, after):
            return "; ".join(changes)
    except Exception as error:  # A comparison can raise anything, which must not fail the turn.
        _logger.debug("Cannot compare two %s values: %s", format_type(after), type(error).__name__)
    return "same values, with other types or metadata" if is_table(after) else f"{format_type(after)} changed"


def _list_changes(before: Any, after: Any) -> list[str]:
    if get_mro_names(before)[0] == "numpy.ndarray":
        return _diff_arrays(before, after)
    if isinstance(before, dict):
        return _diff_mappings(before, after)
    if isinstance(before, set | frozenset):
        differences = (("added", after - before), ("removed", before - after))
        return [f"{pluralize(len(items), 'item')} {verb}" for verb, items in differences if items]
    if isinstance(before, list | tuple):
        if len(before) != len(after):
            return [f"{len(before):,} → {pluralize(len(after), 'item')}"]
        changed = len(before) <= _MAX_COMPARED_ITEMS and sum(map(_has_changed, before, after, strict=False))
        return [f"{changed:,} of {pluralize(len(after), 'item')} changed"] if changed else []
    shapes = describe_shape(before), describe_shape(after)
    return [" → ".join(shapes)] if shapes[0] != shapes[1] else []


def _has_changed(before: Any, after: Any) -> bool:
    return before is not after and try_fingerprint(before) != try_fingerprint(after)


def _diff_arrays(before: Any, after: Any) -> list[str]:
    from .table_diff.comparison import count_array_changes

    changes = [f"shape {before.shape} → {after.shape}"] if before.shape != after.shape else []
    if before.dtype != after.dtype:
        changes.append(f"{before.dtype} → {after.dtype}")
    if before.shape == after.shape and (changed := count_array_changes(before, after)):
        changes.append(f"{changed:,} of {pluralize(after.size, 'value')} changed")
    return changes


def _diff_mappings(before: dict[Any, Any], after: dict[Any, Any]) -> list[str]:
    shared_keys = [key for key in after if key in before]
    differences = {
        "added": [key for key in after if key not in before],
        "removed": [key for key in before if key not in after],
    }
    changes = [f"{verb} {format_list(keys, format_label)}" for verb, keys in differences.items() if keys]
    if len(shared_keys) > _MAX_COMPARED_ITEMS:
        is_equal = not _has_changed([before[key] for key in shared_keys], [after[key] for key in shared_keys])
        return changes if is_equal else [*changes, "values changed"]
    changed = [key for key in shared_keys if _has_changed(before[key], after[key])]
    return [*changes, f"changed {format_list(changed, format_label)}"] if changed else changes
