"""Pickles values for a receiver that trusts them, with large buffers out of band.

A function is pickled without its globals, and uses the namespace that it is unpickled into.
"""

import enum
import functools
import io
import pickle
import struct
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from ..code_analysis.name_usage import NameUsage, analyze_bytecode, find_query_names
from ..formatting import find_identifiers
from ..values.caches import read_cache_entries, write_cache_entries
from ..values.reductions import find_reduction
from ..values.type_info import get_mro_names
from .blobs import Blob
from .constructs import CONSTRUCT_REDUCERS
from .functions import FUNCTION_ATTRIBUTES, get_annotation_state, read_source, reduce_function
from .library_reducers import reduce_library_object
from .reducers import TABLE_REDUCERS, reduce_array, reduce_array_subclass

GLOBALS_REFERENCE = "globals"
_ALIGNMENT = 64


class NamespacePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one value. `references` maps the ids of objects that the receiver has to their names."""

    def __init__(self, namespace: Mapping[str, Any], references: Mapping[int, str] | None = None) -> None:
        self._stream = io.BytesIO()
        self._buffers: list[pickle.PickleBuffer] = []
        super().__init__(self._stream, protocol=5, buffer_callback=self._buffers.append)
        self.namespace = namespace
        self.references = {id(namespace): GLOBALS_REFERENCE, **(references or {})}
        self.base_arrays: dict[int, Any] = {}
        """Arrays, by id, whose views must still share their memory after unpickling."""
        self.name_usage = NameUsage()
        self.used_references: set[str] = set()

    def serialize(self, value: Any) -> list[Any]:
        """Pickle `value` and return the chunks of a blob for `deserialize`."""
        self.dump(value)
        parts = [self._stream.getbuffer(), *(buffer.raw() for buffer in self._buffers)]
        header = struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))
        return [chunk for part in (header, *parts) for chunk in (part, bytes(-len(part) % _ALIGNMENT))]

    def persistent_id(self, value: Any) -> str | None:
        if reference := self.references.get(id(value)):
            self.used_references.add(reference)
        return reference

    def uses_namespace(self, function: types.FunctionType) -> bool:
        return function.__globals__ is self.namespace

    def get_source(self, function: types.FunctionType) -> str:
        return read_source(function.__code__)

    def reducer_override(self, value: Any) -> Any:
        class_name = get_mro_names(value)[0]
        if class_name == "builtins.function" and self.uses_namespace(value):
            self.name_usage.add_reads(analyze_bytecode(value.__code__))
            return reduce_function(value, self.namespace, self.get_source(value))
        if class_name == "functools._lru_cache_wrapper" and value.__module__ == "__main__":
            arguments = (value.__wrapped__, value.cache_parameters())
            return _restore_lru_cache, arguments, read_cache_entries(value), None, None, write_cache_entries
        if class_name == "numpy.ndarray":
            return reduce_array(value, self.base_arrays)
        if "numpy.ndarray" in get_mro_names(value) and (reduction := reduce_array_subclass(value)):
            return reduction
        if reduce := TABLE_REDUCERS.get(class_name) or CONSTRUCT_REDUCERS.get(class_name):
            return reduce(value)
        if issubclass(type(value), type):
            return self._reduce_class(value)
        if class_name == "annotationlib.ForwardRef":
            self.name_usage.reads.update(find_identifiers(value.__forward_arg__))
        if "statsmodels.ModelData" in get_mro_names(value):  # `predict` evaluates the formula.
            self.name_usage.reads.update(find_query_names(str(vars(value).get("formula"))))
        return find_reduction(value) or reduce_library_object(value) or super().reducer_override(value)

    def _reduce_class(self, cls: type) -> Any:
        """Add the deferred annotations and the slots of `cls`, which cloudpickle omits."""
        if self.namespace.get(name := cls.__name__) is cls:
            self.name_usage.reads.add(name)
        reduction = super().reducer_override(cls)
        if reduction is NotImplemented or len(reduction) == 2:  # It is pickled by reference.
            return reduction
        if reference := _reduce_to_module_attribute(cls):
            return reference
        create, arguments, (members, slots), *setter = reduction
        if annotate := vars(cls).get("__annotate_func__"):
            members = {"__annotate__": annotate} | members
        if "__slots__" in members and not issubclass(cls, enum.Enum | tuple):
            arguments[3]["__slots__"] = members["__slots__"]
        return create, arguments, (members, slots), *setter

    def _dynamic_function_reduce(self, function: types.FunctionType) -> Any:
        """Override how cloudpickle reduces a function that is not importable, such as a closure."""
        if reference := _reduce_to_module_attribute(function):
            return reference
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        if getattr(module, "__spec__", None) and vars(module) is function.__globals__:
            return reduce_function(function, module, None)
        # cloudpickle copies the globals. It gets a clone, because it would evaluate the annotations.
        clone = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        create, arguments, (_, slots), *setter = super()._dynamic_function_reduce(clone)
        del slots["__annotations__"]
        slots |= {name: getattr(function, name) for name in ("__name__", *FUNCTION_ATTRIBUTES)}
        return create, arguments, (vars(function), slots | get_annotation_state(function)), *setter


def _reduce_to_module_attribute(value: Any) -> tuple[Any, ...] | None:
    """Reference a class or function that its module has under another name, such as `patsy.splines.bs`."""
    module = sys.modules.get(value.__module__)
    if value.__module__ == "__main__" or not getattr(module, "__spec__", None):
        return None
    name = next((name for name, member in list(vars(module).items()) if member is value), None)
    return (getattr, (module, name)) if name else None


def deserialize(blob: Blob, namespace: Mapping[str, Any], resolve: Callable[[str], Any] | None = None) -> Any:
    """Unpickle the output of `NamespacePickler.serialize`. `resolve` returns the object for a reference."""
    view = blob.get_view()
    (count,) = struct.unpack_from("<Q", view)
    parts = []
    end = 8 * (count + 1)
    for length in struct.unpack_from(f"<{count}Q", view, 8):
        start = end + -end % _ALIGNMENT
        end = start + length
        parts.append(view[start:end])

    def load_reference(reference: Any) -> Any:
        if type(reference) is not str:
            return reference  # A masked copy, which was pickled instead of the original object.
        return resolve(reference) if resolve and reference != GLOBALS_REFERENCE else namespace

    unpickler: Any = pickle.Unpickler(io.BytesIO(parts[0]), buffers=parts[1:])
    unpickler.persistent_load = load_reference
    return unpickler.load()


def _restore_lru_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
