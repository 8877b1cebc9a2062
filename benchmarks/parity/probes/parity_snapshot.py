"""Describes variables by content, in the kernel and in the sandbox. It shares no code with the product."""

import copy
import copyreg
import hashlib
import io
import json
import pathlib
import re
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

_MAX_DESCRIPTION_LENGTH = 1500
_SCALAR_TYPES = {type(None), bool, int, float, complex, str, bytes, range, type(...)}
_ITERATOR_TYPES = {type(iter(sequence)) for sequence in ([], (), "")}
_HISTORY_NAME_PATTERN = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|__\w+__|In|Out|_exit_code")
_SHELL_MODULES = ("IPython.core.interactiveshell", "IPython.core.autocall")
_DATABASE_LIBRARIES = {"sqlite3", "duckdb", "_duckdb", "sqlalchemy", "psycopg"}
_DATABASE_HANDLE_PATTERN = re.compile(r"Connection|Cursor|Engine|Session|Relation")
_PLOT_LIBRARIES = {"matplotlib", "mpl_toolkits", "seaborn", "plotly", "altair", "bokeh", "plotnine"}
# Source positions, and caches that depend on which methods have been called.
_IGNORED_ATTRIBUTES = {"__firstlineno__", "__slotnames__", "_abc_impl", "_cache", "__annotations_cache__"}
_IGNORED_ATTRIBUTES |= {"_stop_words_id"}  # A memory address in scikit-learn's vectorizers.
# What statsmodels stores in `summary()` and `predict()`.
_IGNORED_ATTRIBUTES |= {
    "diagn",
    "_nobs_int",
    "_summary_cache",
    "predict_dates",
    "predict_start",
    "predict_end",
}


def compute_digest(data: bytes | str) -> str:
    data = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _get_type_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _is_handle(value: Any, library: str) -> bool:
    if isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO):
        return not value.closed
    is_database = library in _DATABASE_LIBRARIES and _DATABASE_HANDLE_PATTERN.search(type(value).__name__)
    return bool(is_database) or isinstance(value, types.GeneratorType | types.AsyncGeneratorType)


class Describer:
    """Builds the canonical text of one value, and records what the value contains."""

    def __init__(self) -> None:
        self.has_handle = False
        self.has_figure = False
        self.global_names: set[str] = set()
        self.opaque_types: set[str] = set()
        self._descriptions: dict[int, tuple[Any, str]] = {}

    def describe(self, value: Any) -> str:
        if id(value) in self._descriptions:
            return self._descriptions[id(value)][1]
        name = _get_type_name(type(value))
        self._descriptions[id(value)] = value, f"<cycle {name}>"
        try:
            text = repr(value) if type(value) in _SCALAR_TYPES else f"{name}({self._describe_content(value)})"
        except Exception:  # The value exposes no state, so only its type can be compared.
            self.opaque_types.add(name)
            text = f"<opaque {name}>"
        if len(text) > _MAX_DESCRIPTION_LENGTH:
            text = f"{text[:100]}… {compute_digest(text)}"
        self._descriptions[id(value)] = value, text
        return text

    def _join(self, values: Iterable[Any]) -> str:
        return ", ".join(repr(v) if type(v) in _SCALAR_TYPES else self.describe(v) for v in values)

    def _describe_attributes(self, attributes: Any) -> str:
        names = sorted(attributes.keys() - _IGNORED_ATTRIBUTES, key=str)
        # Reading a class's annotations stores `__annotate_func__ = None` if it has none.
        # Likewise, xarray replaces None with an empty dict.
        lazy_names = ("__annotate_func__", "_attrs", "_encoding")
        names = [name for name in names if name not in lazy_names or attributes[name]]
        return ", ".join(f"{name}={self.describe(attributes[name])}" for name in names)

    def _describe_content(self, value: Any) -> str:
        libraries = {cls.__module__.partition(".")[0] for cls in type(value).__mro__}
        library = type(value).__module__.partition(".")[0]
        self.has_figure |= not libraries.isdisjoint(_PLOT_LIBRARIES)
        if _is_handle(value, library):
            self.has_handle = True
            return "open"
        if library != "__main__" and not libraries.isdisjoint({"matplotlib", "mpl_toolkits", "seaborn"}):
            return ""  # Figures are compared by their rendered pixels.
        if type(value) in (list, tuple):
            return self._join(value)
        if type(value) in (dict, types.MappingProxyType):
            return self._join(item for pair in value.items() for item in pair)
        if type(value) in (set, frozenset):
            return ", ".join(sorted(map(self.describe, value)))
        if isinstance(value, np.ndarray | np.generic):
            return self._describe_array(value)
        if isinstance(value, np.dtype | pathlib.PurePath):
            return repr(value)
        if isinstance(value, np.lib.npyio.NpzFile) and value.zip:
            self.has_handle = True
            return self._join([repr(value), dict(value)])
        if isinstance(value, re.Match):
            return self._join([value.re, value.string, value.pos, value.endpos, value.regs])
        if type(value) in _ITERATOR_TYPES:  # An exhausted iterator equals an iterator over nothing.
            return self._join(copy.copy(value))
        text = self._describe_definition(value) or self._describe_table(value, libraries)
        return text or self._describe_reduction(value)

    def _describe_array(self, value: Any) -> str:
        array = np.asarray(value)
        if array.dtype.names:  # The padding between fields is uninitialized.
            content = self._join(array[name] for name in array.dtype.names)
        elif array.dtype.kind in "OT":
            content = self._join(array.ravel().tolist())
        elif array.dtype.char in "gG":
            content = ", ".join(map(repr, array.flat))
        else:
            content = f"{array.flat[:3].tolist()} {compute_digest(array.tobytes())}"
        if isinstance(value, np.ma.MaskedArray):
            content += self.describe(np.ma.getmaskarray(value))
        else:
            content += self._describe_attributes(getattr(value, "__dict__", {}))
        return f"{array.dtype!r}, {array.shape}, {content}"

    def _describe_definition(self, value: Any) -> str:
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, type | types.FunctionType) and value.__module__ != "__main__":
            return f"{value.__module__}.{value.__qualname__}"
        match value:
            case type():
                attributes = {k: v for k, v in vars(value).items() if k not in ("__dict__", "__weakref__")}
                return self._join([value.__name__, value.__bases__]) + self._describe_attributes(attributes)
            case types.FunctionType():
                closure = [cell.cell_contents for cell in value.__closure__ or ()]
                parts = value.__code__, value.__defaults__, value.__kwdefaults__, closure, vars(value)
                return f"{value.__name__}, {self._join(parts)}"
            case types.CodeType():
                self.global_names.update(value.co_names)
                return self._join([compute_digest(value.co_code), value.co_names, value.co_consts])
            case property():
                return self._join([value.fget, value.fset, value.fdel])
            case staticmethod() | classmethod():
                return self.describe(value.__func__)
        return ""

    def _describe_table(self, value: Any, libraries: set[str]) -> str:
        if "pandas" in libraries:
            return self._describe_pandas(value, sys.modules["pandas"])
        if "polars" in libraries:
            polars = sys.modules["polars"]
            if isinstance(value, polars.LazyFrame):
                return str(value.explain(optimized=False))
            if isinstance(value, polars.DataFrame):
                return self._join([value.shape, *value.get_columns()])
            if isinstance(value, polars.Series):
                return self._join([value.name, repr(value.dtype), value.to_list()])
        if "pyarrow" in libraries and hasattr(value, "to_pylist"):
            return self._join([str(getattr(value, "schema", None) or value.type), value.to_pylist()])
        if "scipy" in libraries and hasattr(value, "tocoo"):
            matrix = value.tocoo(copy=True)
            matrix.sum_duplicates()
            return self._join([matrix.shape, [index.tolist() for index in matrix.coords], matrix.data])
        return ""

    def _describe_pandas(self, value: Any, pd: Any) -> str:
        if isinstance(value, pd.DataFrame):
            columns = (column.array for _, column in value.items())
            return self._join([value.columns, value.index, value.attrs, *columns])
        if isinstance(value, pd.Series):
            return self._join([value.name, value.index, value.attrs, value.array])
        if isinstance(value, pd.MultiIndex):
            return self._join(value.get_level_values(level) for level in range(value.nlevels))
        if isinstance(value, pd.Index):
            return self._join([value.name, getattr(value, "freqstr", None), value.array])
        if isinstance(value, pd.Categorical):
            return self._join([value.ordered, value.categories, value.codes])
        if isinstance(value, pd.arrays.NumpyExtensionArray):
            return self._join([repr(value.dtype), np.asarray(value)])
        if isinstance(value, pd.api.extensions.ExtensionArray):
            return self._join([repr(value.dtype), value.asi8 if hasattr(value, "asi8") else value.tolist()])
        return ""

    def _describe_reduction(self, value: Any) -> str:
        reducer = copyreg.dispatch_table.get(type(value))
        reduction = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduction, str):
            return reduction
        _, arguments, state, items, pairs = (*reduction, None, None, None)[:5]
        if type(state) is tuple and list(map(type, state)) == [type(None), dict]:  # The values of slots.
            state = state[1]
        state_text = self._describe_attributes(state) if type(state) is dict else self.describe(state)
        return f"{self._join([arguments, list(items or ()), list(pairs or ())])}, {state_text}"


def describe_variables(namespace: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the fields of an `observations.Variable` for each of the user's variables in `namespace`."""
    variables = {}
    for name, value in list(namespace.items()):
        owner = value.__self__ if isinstance(value, types.MethodType) else value
        is_shell_object = any(cls.__module__ in _SHELL_MODULES for cls in type(owner).__mro__)
        if (
            _HISTORY_NAME_PATTERN.fullmatch(name)
            or is_shell_object
            or (name, value is io.open) == ("open", True)
        ):
            continue
        describer = Describer()
        text = describer.describe(value)
        variables[name] = {
            "digest": compute_digest(text),
            "description": text,
            "has_handle": describer.has_handle,
            "has_figure": describer.has_figure,
            "global_names": sorted(describer.global_names),
            "opaque_types": sorted(describer.opaque_types),
        }
    return variables


def print_caller_digests() -> None:
    """Print the digests of the caller's globals. A step that named `globals` would be sent every variable."""
    variables = describe_variables(sys._getframe(1).f_globals)
    print(json.dumps({name: int(fields["digest"], 16) for name, fields in variables.items()}))
