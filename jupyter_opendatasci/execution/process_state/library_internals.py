"""Reads and writes the settings for which libraries have no public interface.

If a library lacks a private attribute, the `AttributeError` disables its adapter.
"""

import copy
import dataclasses
import functools
import importlib
import operator
import os
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

from .snapshot import UNSET, is_same
from .user_modules import OWN_PACKAGE, get_defining_module, get_package_name

_EXTENSIBLE_CLASSES = {
    "pandas": [
        *("DataFrame", "Series", "Index", "core.generic.NDFrame", "core.base.PandasObject"),
        *("core.groupby.GroupBy", "core.groupby.DataFrameGroupBy", "core.groupby.SeriesGroupBy"),
        *("core.window.Rolling", "core.window.Expanding"),
    ],
    "polars": ["DataFrame", "LazyFrame", "Series", "Expr"],
}
_WRAPPED_ATTRIBUTES = ("_accessor", "_ns", "fget", "__func__", "func")
_TQDM_METHOD = "tqdm.pandas()"
_FONT_SUFFIXES = (".ttf", ".otf", ".ttc", ".otc")
_ALTAIR_REGISTRIES = {"data_transformers": "data_transformers", "theme": "theme._themes"}
_original_members: dict[type, dict[str, Any]] = {}
_scanned_members: dict[type, tuple[dict[str, Any], dict[str, Any]]] = {}
"""For each class, all its members at the last scan and the added ones among them."""
_original_font_paths: dict[str, str] = {}
"""In the sandbox, the path in the user's kernel of each copied font file."""


def get_pandas_options(pandas: Any) -> dict[str, Any]:
    config = pandas._config.config
    tree = config._global_config
    return {
        key: functools.reduce(operator.getitem, key.split("."), tree) for key in config._registered_options
    }


def get_added_members(library: Any) -> dict[str, Any]:
    """Return the accessors and methods that other code has set on the classes of `library`."""
    added: dict[str, Any] = {}
    for path in _EXTENSIBLE_CLASSES[library.__name__]:
        cls = operator.attrgetter(path)(library)
        members = vars(cls).copy()
        _original_members.setdefault(cls, members)
        if cls not in _scanned_members or not is_same(_scanned_members[cls][0], members):
            origins = {name: _find_origin(member) for name, member in members.items()}
            internal = {library.__name__, OWN_PACKAGE, "", *sys.stdlib_module_names}
            _scanned_members[cls] = (
                members,
                {
                    f"{path}.{name}": _TQDM_METHOD if origin == "tqdm" else members[name]
                    for name, origin in origins.items()
                    if origin not in internal
                },
            )
        added |= _scanned_members[cls][1]
    return added


def _find_origin(member: Any) -> str:
    """Return the package whose code implements the class member `member`, or "" for data."""
    if type(member) is types.FunctionType:
        return get_package_name(member.__globals__.get("__name__", "__main__"))
    for name in _WRAPPED_ATTRIBUTES if not isinstance(member, type) else ():
        if callable(inner := getattr(member, name, None)):
            return _find_origin(inner)
    return get_package_name(get_defining_module(member))


def set_added_member(library: Any, key: str, member: Any) -> None:
    path, _, name = key.rpartition(".")
    cls = operator.attrgetter(path)(library)
    if member is UNSET and name not in _original_members[cls]:
        delattr(cls, name)
        getattr(cls, "_accessors", set()).discard(name)
    elif is_same(member, _TQDM_METHOD):
        # The bars are disabled, because they would only fill the model's context.
        importlib.import_module("tqdm").tqdm.pandas(disable=True)
    else:
        setattr(cls, name, _original_members[cls][name] if member is UNSET else member)


def get_colormaps(matplotlib: Any) -> dict[str, Any]:
    registry = matplotlib.colormaps
    return {name: registry._cmaps[name] for name in registry._cmaps.keys() - registry._builtin_cmaps}


def get_added_fonts(font_manager: Any) -> dict[str, Any]:
    """Return the content and the entries of each font file that matplotlib's own font cache lacks."""
    cached, fonts = _list_cached_fonts(font_manager), dict[str, Any]()
    for entry in font_manager.fontManager.ttflist:
        if (entry.fname, entry.name) not in cached and (content := _read_font(os.fspath(entry.fname))):
            key = _original_font_paths.get(entry.fname, os.fspath(entry.fname))
            fonts.setdefault(key, (content, []))[1].append(entry)
    return fonts


@functools.cache
def _list_cached_fonts(font_manager: Any) -> set[tuple[str, str]]:
    name = f"fontlist-v{font_manager.FontManager.__version__}.json"
    path = Path(sys.modules["matplotlib"].get_cachedir(), name)
    manager = font_manager.json_load(path) if path.exists() else font_manager.FontManager()
    return {(entry.fname, entry.name) for entry in manager.ttflist}


@functools.cache
def _read_font(path: str) -> bytes:
    return Path(path).read_bytes() if path.lower().endswith(_FONT_SUFFIXES) and os.path.isfile(path) else b""


def set_font(font_manager: Any, path: str, font: Any) -> None:
    """Register a temporary copy of `font`, since the sandbox may not be allowed to read `path`."""
    manager = font_manager.fontManager
    _, previous = get_added_fonts(font_manager).get(path, (b"", []))
    manager.ttflist[:] = [entry for entry in manager.ttflist if entry not in previous]
    if font is not UNSET:
        content, entries = font
        copied = Path(tempfile.mkdtemp(), os.path.basename(path))
        copied.write_bytes(content)
        _original_font_paths[str(copied)] = path
        manager.ttflist += [dataclasses.replace(entry, fname=str(copied)) for entry in entries]
    manager._findfont_cached.cache_clear()


def get_plotly_templates(module: Any) -> dict[str, Any]:
    """Return the default's name and the loaded templates. A built-in one has an unreported key."""
    built_in = type(module.templates)()
    loaded = {name: template for name, template in module.templates.items() if template is not module.Lazy}
    templates = {f"_{name}" if name in built_in else name: t.to_plotly_json() for name, t in loaded.items()}
    return templates | {"default": copy.copy(module.templates.default)}


def set_plotly_template(module: Any, key: str, value: Any) -> None:
    templates = module.templates
    is_built_in = key[0] == "_" and key[1:] in type(templates)()
    if key == "default":
        templates._default = value
    elif value is not UNSET:
        template_class = importlib.import_module("plotly.graph_objs.layout").Template
        templates._templates[key[1:] if is_built_in else key] = template_class(value, _validate=False)
    elif is_built_in:
        templates._templates[key[1:]] = module.Lazy
    else:
        del templates._templates[key]


def get_altair_state(altair: Any) -> dict[str, Any]:
    return {key: operator.attrgetter(path)(altair)._get_state() for key, path in _ALTAIR_REGISTRIES.items()}


def set_altair_state(altair: Any, key: str, state: dict[str, Any]) -> None:
    copied = {name: dict(value) if type(value) is dict else value for name, value in state.items()}
    operator.attrgetter(_ALTAIR_REGISTRIES[key])(altair)._set_state(copied)
