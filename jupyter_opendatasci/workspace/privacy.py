"""Decides which names and labels the model may see with `privacy="schema"`.

A label is schema if it occurs in the user's data or as a literal in the code. Any other label was derived
from values, for example by a pivot, and stays hidden for the lifetime of the workspace.
"""

import contextlib
import csv
import itertools
import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..file_cache import FileCache
from ..sandbox.base import Execution
from ..values.object_graph import find_referents, is_table
from ..values.schema import MAX_COLUMNS, ValueSchema, get_labels, split_label
from ..values.type_info import get_class_name

_logger = logging.getLogger(__name__)
_HIDDEN = "<hidden>"
_WRITTEN_FILES_CACHE = FileCache("written")
_LIBRARY_LABEL_PATTERN = re.compile(
    r"|count|mean|std|min|max|sum|size|median|unique|top|freq|proportion|index|level_\d|variable|value|len"
    r"|statistic|null_count|25%|50%|75%|_merge|const|Intercept"
)
_UNEXPORTED_TYPES = frozenset({"function", "NoneType", "module"})
_JOIN_SUFFIX_PATTERN = re.compile(r"_(?:x|y|right)$")
_DTYPE_PATTERN = re.compile(
    r"(?i)(?:u?int|float|complex)(?:8|16|32|64|128)?|bool(?:ean)?|object|str(?:ing)?|large_string|double|category"
    r"|categorical|enum|date(?:time|32|64)?|datetime64|time(?:delta64|stamp)?|duration|period|interval|sparse"
    r"|decimal(?:128)?|list|array|struct|binary|null"
)
_DATA_CELL_PATTERN = re.compile(r"[-+$.,:/\d\sTZeE%]*\d[-+.,:/\d\sTZeE%]*|.*@.*")
_SANDBOX_ERROR_TYPES = frozenset({"MemoryLimit", "DiskLimit", "ProcessLimit", "OutputLimit", "Crash"})


def collect_labels(values: Iterable[Any]) -> set[str]:
    tables = [part for value in values for part in (value, *find_referents(value).values()) if is_table(part)]
    return {level for table in tables for label in get_labels(table) for level in split_label(label)}


class DisclosureAllowlist(set[str]):
    """The identifiers that one turn may disclose to the model."""

    def allows_label(self, level: str) -> bool:
        is_listed = level in self or _JOIN_SUFFIX_PATTERN.sub("", level) in self
        return is_listed or bool(_LIBRARY_LABEL_PATTERN.fullmatch(level))

    def allows_path(self, path: str) -> bool:
        return self.issuperset(re.findall(r"\w+", path))

    def allows_type(self, module: str, name: str) -> bool:
        member = getattr(sys.modules.get(module), "__dict__", {}).get(name) if module != "__main__" else None
        return name in self or isinstance(member, type) or name in _UNEXPORTED_TYPES

    def format_names(self, names: Sequence[str]) -> str:
        """List the allowed `names` and count the others, so that the text contains no data value."""
        allowed = [name for name in names if self.allows_path(name)][:20]
        if omitted := len(names) - len(allowed):
            allowed.append(f"{omitted} {'more' if allowed else 'not named here'}")
        return ", ".join(allowed)


class HiddenIdentifiers:
    """The labels and variable names that generated code derived from values in one workspace."""

    def __init__(self) -> None:
        self.labels: set[str] = set()
        self.names: set[str] = set()

    def record_variables(self, values: Mapping[str, Any], allowlist: DisclosureAllowlist) -> None:
        self.labels.update(itertools.filterfalse(allowlist.allows_label, collect_labels(values.values())))
        for name, value in values.items():
            classes = [type(value), *([value] if isinstance(value, type) else [])]
            is_allowed = all(allowlist.allows_type(cls.__module__, get_class_name(cls)) for cls in classes)
            (self.names.discard if name in allowlist and is_allowed else self.names.add)(name)

    def is_label_visible(self, _: str, label: Any) -> bool:
        return self.labels.isdisjoint(split_label(label))


def load_written_files(root: Path) -> dict[str, bool]:
    """Map each file that generated code has written under `root` to whether its name may be disclosed."""
    try:
        return dict(json.loads(_WRITTEN_FILES_CACHE.read(str(root)) or b"{}"))
    except ValueError:
        _logger.warning("Ignoring the corrupt cache of written files.")
        return {}


def record_written_files(root: Path, names: Iterable[str], allowlist: DisclosureAllowlist) -> None:
    files = {name: allowed for name, allowed in load_written_files(root).items() if (root / name).exists()}
    files |= {name: allowlist.allows_path(name) for name in names}
    _WRITTEN_FILES_CACHE.write(str(root), json.dumps(files).encode())


def read_headers(root: Path, files: Iterable[Path]) -> Iterator[str]:
    """Yield the column names of the user's `files`, read on the host because the sandbox is untrusted."""
    written = {root / name for name in load_written_files(root)}
    for path in files:
        with contextlib.suppress(OSError, ValueError, ImportError, csv.Error):
            if path not in written:
                yield from _read_header(path)


def _read_header(path: Path) -> list[str]:
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet

        return list(pyarrow.parquet.read_schema(path).names)
    if path.suffix.lower() not in (".csv", ".tsv"):
        return []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        line = file.readline(1 << 20)
    fields = next(csv.reader([line], delimiter=max(",;\t|", key=line.count)), [])
    # A first line that looks like data is not a header.
    return [] if any(map(_DATA_CELL_PATTERN.fullmatch, fields)) else fields


def format_step_schema(
    code: str, execution: Execution, schemas: Sequence[ValueSchema], allowlist: DisclosureAllowlist
) -> str:
    lines = [_format_schema(schema, allowlist) for schema in schemas]
    if execution.status != "ok":
        source, name, number = code.splitlines(), execution.error_type, execution.error_line
        is_allowed = name in allowlist or name in _SANDBOX_ERROR_TYPES | _collect_error_names(BaseException)
        location = f" in line {number}: {source[number - 1].strip()}" if 0 < number <= len(source) else ""
        lines.append(f"{name if is_allowed else 'An error'}{location}")
    return "\n".join(lines)


def _collect_error_names(error: type[BaseException]) -> set[str]:
    subclasses = (cls for cls in error.__subclasses__() if cls.__module__ != "__main__")
    return {error.__name__}.union(*map(_collect_error_names, subclasses))


def _format_schema(schema: ValueSchema, allowlist: DisclosureAllowlist) -> str:
    name = (schema.name if schema.name in allowlist else _HIDDEN) if schema.name else "The last expression"
    parts = [schema.kind if allowlist.allows_type(schema.module, schema.kind) else "object"]
    parts += [" × ".join(f"{length:,}" for length in schema.size[:8])] if schema.size else []
    parts += [_sanitize_dtype(schema.dtype)] if schema.dtype else []
    columns = []
    for label, dtype in schema.columns[:MAX_COLUMNS]:
        levels = (level if allowlist.allows_label(level) else _HIDDEN for level in label)
        columns.append(f"{' / '.join(levels)} ({_sanitize_dtype(dtype)})")
    runs = [(text, len(list(run))) for text, run in itertools.groupby(columns)]
    column_list = ", ".join(text if count == 1 else f"{text} × {count}" for text, count in runs)
    return f"{name}: {', '.join(parts)}" + (f"; columns {column_list}" if column_list else "")


def _sanitize_dtype(text: str) -> str:
    """Return the first word of the dtype `text`, since categories, field names and time zones follow it."""
    word = re.split(r"\W", text, maxsplit=1)[0]
    return word if _DTYPE_PATTERN.fullmatch(word) else "str" if text.startswith("<U") else "other"
