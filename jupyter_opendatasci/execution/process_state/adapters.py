"""The table of settings that the sandbox follows. Each adapter reads and writes one kind of setting."""

import ast
import copy
import functools
import locale
import operator
import os
import pkgutil
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from . import library_internals
from .snapshot import UNSET
from .user_modules import is_installed_path


@dataclass(frozen=True)
class Adapter:
    name: str
    """Describes one of its settings to the user, as in "pandas option"."""
    module: str
    """The module that `capture` and `apply` receive. The sandbox applies nothing until it is imported."""
    capture: Callable[[Any], dict[str, Any]]
    """Returns copies of the settings. A change to a key that starts with "_" is not reported to the user."""
    apply: Callable[[Any, str, Any], object]
    """Sets one key to a value, or removes it if the value is `UNSET`."""
    rejects_duplicates: bool = False
    """Whether an import fails if it registers a key that exists."""

    def read_settings(self) -> dict[str, Any] | None:
        """Return the current settings, or None unless the module is completely imported."""
        try:
            return self.capture(sys.modules[self.module])
        except KeyError, AttributeError:
            return None


# The sandbox renders figures inline, whatever the user's backend.
_EXCLUDED_RC = ("backend", "interactive", "webagg", "savefig.directory")
_DECIMAL_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps")


def _set_environment_variable(_: Any, name: str, value: Any) -> None:
    if value is UNSET:
        del os.environ[name]
    else:
        os.environ[name] = value
    if name == "TZ":
        time.tzset()
    elif name.startswith("POLARS_") and (config := getattr(sys.modules.get("polars"), "Config", None)):
        config.reload_env_vars()


def _set_import_paths(_: Any, __: str, paths: tuple[str, ...]) -> None:
    sys.path[:] = dict.fromkeys([*paths, *filter(is_installed_path, map(str, sys.path))])


class _NamedCategory(type):
    """Matches a warning's class by name, so that a filter need not import the library that defines it."""

    def __subclasscheck__(cls, subclass: type) -> bool:
        return any(_get_category_name(base) == cls.__name__ for base in subclass.__mro__)


def _get_category_name(cls: Any) -> str:
    if isinstance(cls, _NamedCategory):
        return cls.__name__
    return f"{getattr(cls, '__module__', '')}.{getattr(cls, '__qualname__', '')}"


def _get_warning_filters(_: Any) -> dict[str, Any]:
    return {"_filters": [(*rule[:2], _get_category_name(rule[2]), *rule[3:]) for rule in warnings.filters]}


def _set_warning_filters(module: Any, _: str, rules: list[Any]) -> None:
    module.resetwarnings()
    module.filters += [(*rule[:2], _NamedCategory(rule[2], (Warning,), {}), *rule[3:]) for rule in rules]


def _get_decimal_context(decimal: Any) -> dict[str, Any]:
    context = decimal.getcontext()
    return {name: getattr(context, name) for name in _DECIMAL_FIELDS} | {"traps": dict(context.traps)}


def _get_rc_params(matplotlib: Any) -> dict[str, Any]:
    # `dict.items` is used because reading "backend" from rcParams would select a backend.
    items = (item for item in dict.items(matplotlib.rcParams) if not item[0].startswith(_EXCLUDED_RC))
    return {key: list(value) if type(value) is list else value for key, value in items}


def _set_colormap(matplotlib: Any, name: str, colormap: Any) -> None:
    matplotlib.colormaps.unregister(name)
    if colormap is not UNSET:
        matplotlib.colormaps.register(colormap, name=name)


def _get_plotly_defaults(express: Any) -> dict[str, Any]:
    return {name: copy.copy(getattr(express.defaults, name)) for name in express.defaults.__slots__}


ENVIRONMENT = Adapter("environment variable", "os", lambda _: dict(os.environ), _set_environment_variable)
IMPORT_PATHS = Adapter("import path", "sys", lambda _: {"sys.path": tuple(sys.path)}, _set_import_paths)
ADAPTERS = (
    ENVIRONMENT,
    IMPORT_PATHS,
    Adapter("warning filter", "warnings", _get_warning_filters, _set_warning_filters),
    Adapter(
        "locale",
        "locale",
        lambda _: {"LC_ALL": locale.setlocale(locale.LC_ALL)},
        lambda _, __, value: locale.setlocale(locale.LC_ALL, value),
    ),
    Adapter(
        "decimal context",
        "decimal",
        _get_decimal_context,
        lambda decimal, key, value: setattr(decimal.getcontext(), key, value),
    ),
    Adapter(
        "csv setting",
        "csv",
        lambda csv: {"field_size_limit": csv.field_size_limit()},
        lambda csv, _, value: csv.field_size_limit(value),
    ),
    Adapter(
        "numpy setting",
        "numpy",
        lambda numpy: {"set_printoptions": numpy.get_printoptions(), "seterr": numpy.geterr()},
        lambda numpy, key, value: getattr(numpy, key)(**value),
    ),
    Adapter(
        "pandas option",
        "pandas",
        library_internals.get_pandas_options,
        lambda pandas, key, value: value is UNSET or pandas.set_option(key, value),
    ),
    Adapter(
        "pandas method", "pandas", library_internals.get_added_members, library_internals.set_added_member
    ),
    Adapter(
        "polars setting",
        "polars",
        lambda polars: {key: value for key, value in polars.Config.state().items() if key.startswith("set_")},
        lambda polars, key, value: getattr(polars.Config, key)(value),
    ),
    Adapter(
        "polars method", "polars", library_internals.get_added_members, library_internals.set_added_member
    ),
    Adapter(
        "scikit-learn setting",
        "sklearn",
        lambda sklearn: sklearn.get_config(),
        lambda sklearn, key, value: sklearn.set_config(**{key: value}),
    ),
    Adapter(
        "matplotlib rcParams",
        "matplotlib",
        _get_rc_params,
        lambda matplotlib, key, value: matplotlib.rcParams.update({key: value}),
    ),
    Adapter(
        "colormap", "matplotlib", library_internals.get_colormaps, _set_colormap, rejects_duplicates=True
    ),
    Adapter("font", "matplotlib.font_manager", library_internals.get_added_fonts, library_internals.set_font),
    Adapter(
        "plotly template",
        "plotly.io._templates",
        library_internals.get_plotly_templates,
        library_internals.set_plotly_template,
    ),
    Adapter(
        "plotly default",
        "plotly.express",
        _get_plotly_defaults,
        lambda express, key, value: setattr(express.defaults, key, value),
    ),
    Adapter(
        "altair setting", "altair", library_internals.get_altair_state, library_internals.set_altair_state
    ),
)

_COVERED_PATTERN = re.compile(
    r"""(?:
    # An adapter follows these.
    os | locale | warnings | decimal\.setcontext | sys\.path | numpy\.set(?:err|_printoptions)
    | pandas\.(?:options|set_option|api\.extensions\.register_\w+_accessor)
    | pandas\.(?:DataFrame|Series|Index|core\.groupby)
    | polars\.(?:Config|api|DataFrame|LazyFrame|Series|Expr) | sklearn\.set_config | seaborn\.set\w*
    | matplotlib\.(?:pyplot|pylab|rcParams|colormaps|font_manager|set_loglevel) | pylab
    | plotly\.(?:io\.templates|express\.defaults) | altair\.(?:data_transformers|themes?)
    # These control the process or its display, and not what code computes.
    | plotly\.(?:io\.renderers|offline) | altair\.renderers | sys\.(?!set(?:recursion|_int_max))\w+
    | logging | IPython | ipywidgets | matplotlib_inline | (?:jupyter_)?opendatasci | __main__ | asyncio
    | atexit | faulthandler | gc | multiprocessing | resource | signal | socket | ssl
    | threading | tracemalloc
    # These are functions of their arguments, or set a random state.
    | numpy\.(?:ma|random) | random
    )(?:\.|$)""",
    re.VERBOSE,
)


def is_covered(path: str) -> bool:
    """Return whether a statement that changes the dotted name `path` needs no handling beyond `ADAPTERS`."""
    return _COVERED_PATTERN.match(path) is not None


def create_attribute_adapter(package: str, targets: Iterable[str]) -> Adapter:
    """Return an adapter for `targets`, which are expressions such as `package.config.OPTIONS['key']`."""

    def capture(_: Any) -> dict[str, Any]:
        return {target: value for target in targets if (value := _read_target(target)) is not UNSET}

    return Adapter(f"{package} attribute", package, capture, _assign_target)


@functools.cache
def _parse_target(target: str) -> tuple[str, list[Any]]:
    node, keys = ast.parse(target, mode="eval").body, list[Any]()
    while isinstance(node, ast.Subscript):
        keys.insert(0, ast.literal_eval(node.slice))
        node = node.value
    return ast.unparse(node), keys


def _read_target(target: str) -> Any:
    path, keys = _parse_target(target)
    package, *names = path.split(".")
    try:
        return functools.reduce(
            operator.getitem, keys, functools.reduce(getattr, names, sys.modules[package])
        )
    except Exception:  # Reading runs the library's code, and the assignment may have failed too.
        return UNSET


def _assign_target(_: Any, target: str, value: Any) -> None:
    path, keys = _parse_target(target)
    owner_path, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(owner_path)
    if keys:
        functools.reduce(operator.getitem, keys[:-1], getattr(owner, name))[keys[-1]] = value
    else:
        setattr(owner, name, value)
