"""Finds the secrets in the user's variables, modules and config files, and registers them for masking.

None of the user's code runs: attributes are read from `__dict__` and from slots.
"""

import contextlib
import itertools
import logging
import re
import sys
import types
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..redaction.assignments import find_assigned_secrets
from ..redaction.formats import find_formatted_secrets
from ..redaction.known import KNOWN_SECRETS
from ..redaction.names import NameClass, classify_name, is_secret_value
from .table_adapters import Table, adapt_table
from .type_info import get_library

MAX_DEPTH = 6
MAX_VISITED_VALUES = 50_000
MAX_ITEMS = 1_000
"""The limit on the items read from a dict and on the rows read from a secret column."""
MAX_SEQUENCE_ITEMS = 50
MAX_FILE_BYTES = 256_000

_MAX_SECRET_LENGTH = 10_000
_MAX_COLUMNS = 2_000
_IMPORT_PATTERN = re.compile(r"\bfrom +([\w.]+) +import +([\w, ]*)|\bimport +([\w., ]+)")
_CONFIG_PATH_PATTERN = re.compile(
    r"""['"]([^'"\n]{1,200}\.(?:ya?ml|toml|ini|cfg|conf|json|xml|properties|py))['"]"""
)
_CONFIG_LIBRARIES = frozenset({"types", "argparse", "configparser", "collections", "pydantic", "omegaconf"})
_logger = logging.getLogger(__name__)


def register_variable_secrets(variables: Mapping[str, Any]) -> None:
    """Register the secrets in `variables`, their containers, and the user's objects and modules."""
    pending: deque[tuple[str, Any, int, bool]] = deque(
        (name, value, 0, False) for name, value in list(variables.items()) if type(name) is str
    )
    KNOWN_SECRETS.schema_names.update(name for name, *_ in pending)
    visited: set[int] = set()
    budget = MAX_VISITED_VALUES
    while pending:
        name, value, depth, is_record_field = pending.popleft()
        cls = type(value)
        if cls is str or cls is bytes or cls is int:
            _register_scalar(name, value, is_record_field)
        elif cls is not float and depth < MAX_DEPTH and budget > 0 and id(value) not in visited:
            visited.add(id(value))
            try:
                members = list(_list_members(name, value))
            except Exception:
                _logger.debug("The members of %r could not be searched for secrets.", name, exc_info=True)
                continue
            budget -= len(members)
            is_record_field |= cls is list and not classify_name(name)
            pending.extend((key, item, depth + 1, is_record_field) for key, item in members)


def register_file_secrets(code: str, root: Path) -> None:
    """Register the secrets in the modules and config files under `root` that `code` imports or names."""
    names = set(_CONFIG_PATH_PATTERN.findall(code))
    for package, members, modules in _IMPORT_PATTERN.findall(code):
        imported = [f"{package}.{member}" for member in members.replace(",", " ").split()]
        for module in filter(None, [package, *imported, *modules.replace(",", " ").split()]):
            stem = module.strip(".").replace(".", "/")
            names |= {f"{stem}.py", f"{stem}/__init__.py"}
    for name in names:
        # A name that is not a readable file has no secrets that the code could print.
        with contextlib.suppress(OSError, ValueError):
            path = root / name
            is_small_file = path.is_file() and path.stat().st_size <= MAX_FILE_BYTES
            if is_small_file and path.resolve().is_relative_to(root):
                _register_config_secrets(path.read_text(errors="replace"), is_python=path.suffix == ".py")


def _register_config_secrets(text: str, *, is_python: bool) -> None:
    spans = [*find_assigned_secrets(text, quoted_only=is_python), *find_formatted_secrets(text)]
    # A file with this many secrets contains records, whose dictionary words are data elsewhere.
    register = KNOWN_SECRETS.add_cell if len(spans) > MAX_SEQUENCE_ITEMS else KNOWN_SECRETS.add_variable
    for start, end in spans:
        register(text[start:end])


def _register_scalar(name: str, value: str | bytes | int, is_record_field: bool) -> None:
    if not classify_name(name):
        return
    if isinstance(value, int):
        text = str(value) if value.bit_length() < 64 else ""
    else:
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
    is_path = text.startswith(("/", "~/", "./")) and "." in text[-6:]
    if len(text) > _MAX_SECRET_LENGTH or is_path or not is_secret_value(name, text):
        return
    if not is_record_field:
        # A hash under a name such as `cache_key` is masked beside that name only.
        if classify_name(name) > NameClass.WEAK or not name.islower() or "_" not in name:
            KNOWN_SECRETS.add_variable(text)
    elif classify_name(name) is NameClass.CERTAIN:
        KNOWN_SECRETS.add_cell(text)


def _list_members(name: str, value: Any) -> Iterable[tuple[str, Any]]:
    """Return the `(name, member)` pairs of `value`, which is stored under `name`."""
    cls = type(value)
    if issubclass(cls, dict):
        items = itertools.islice(dict.items(value), MAX_ITEMS)
        # Each value of `passwords = {"ana": ...}` or `api_keys = {"crm": ...}` is a secret.
        inherited = "password" if name.lower().endswith(("passwords", "api_keys")) else ""
        return [(inherited or (key if type(key) is str else ""), item) for key, item in items]
    if issubclass(cls, tuple) and type(fields := _get_attributes(cls).get("_fields")) is tuple:
        return zip(fields, tuple.__iter__(value), strict=False)
    if cls is list or cls is tuple:
        if name.lower() in ("auth", "creds", "credentials", "login") and cls is tuple and len(value) == 2:
            return [("password", value[1])]
        return [(name, item) for item in value[:MAX_SEQUENCE_ITEMS]]
    if table := adapt_table(value):
        _register_secret_columns(table)
        return ()
    if issubclass(cls, types.ModuleType):
        return _list_attributes(value) if _is_user_module(value) else ()
    if cls is types.FunctionType:
        # After `from database import connect`, the module's constants are reachable only from here.
        return [("", sys.modules.get(value.__module__))] if value.__module__ != "__main__" else ()
    if issubclass(cls, type):
        return _list_attributes(value) if _is_user_class(value) else ()
    if get_library(cls) == "pydantic" and "_secret_value" in (attributes := _get_attributes(value)):
        return [("password", attributes["_secret_value"])]
    if _is_user_class(cls):
        slots = _get_attributes(cls).items()
        descriptors = [(key, slot) for key, slot in slots if type(slot) is types.MemberDescriptorType]
        bases = [("", base) for base in type.__dict__["__mro__"].__get__(cls)[:-1]]
        return [*_list_attributes(value), *_read_slots(value, descriptors), *bases]
    return _list_attributes(value) if get_library(cls) in _CONFIG_LIBRARIES else ()


def _read_slots(value: Any, slots: list[tuple[str, Any]]) -> Iterable[tuple[str, Any]]:
    for name, slot in slots:
        with contextlib.suppress(AttributeError):
            yield name, slot.__get__(value)


def _register_secret_columns(table: Table) -> None:
    labels = table.get_labels(_MAX_COLUMNS)
    KNOWN_SECRETS.schema_names.update(label for label in labels if type(label) is str)
    for index, label in enumerate(labels):
        if type(label) is str and classify_name(label) is NameClass.CERTAIN:
            for cell in table.get_first_cells(index, MAX_ITEMS):
                if type(cell) is str:
                    _register_scalar(label, cell, is_record_field=True)


def _get_attributes(value: Any) -> Mapping[str, Any]:
    if issubclass(type(value), type):
        return type.__dict__["__dict__"].__get__(value)  # type: ignore[no-any-return]
    for base in type.__dict__["__mro__"].__get__(type(value)):
        descriptor = _get_attributes(base).get("__dict__")
        if type(descriptor) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            return descriptor.__get__(value)  # type: ignore[no-any-return, union-attr]
    return {}


def _list_attributes(value: Any) -> list[tuple[str, Any]]:
    attributes = itertools.islice(_get_attributes(value).items(), MAX_ITEMS)
    return [(name, item) for name, item in attributes if type(name) is str and not name.startswith("__")]


def _is_user_class(cls: type) -> bool:
    name = get_library(cls)
    return name == "__main__" or _is_user_module(sys.modules.get(name))


def _is_user_module(module: Any) -> bool:
    """Return whether `module` is neither installed, nor part of the standard library or of this package."""
    attributes = _get_attributes(module)
    package = str(attributes.get("__name__")).partition(".")[0]
    if module is None or package in sys.stdlib_module_names or package.endswith("opendatasci"):
        return False
    file = attributes.get("__file__")
    return type(file) is not str or not ("site-packages" in file or "dist-packages" in file)
