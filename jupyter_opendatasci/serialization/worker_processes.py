"""Gives each process that `multiprocessing` spawns the functions and classes of `__main__`.

A pool pickles them by name. A worker that cannot find the name dies, and the pool waits for ever.
"""

import functools
import importlib
import logging
import sys
import types
from collections.abc import Iterable
from multiprocessing.context import SpawnProcess
from typing import Any, NoReturn

from ..values.modules import find_submodules, resolve_lazy_import
from ..values.type_info import get_library, get_mro_names
from .blobs import Blob
from .pickler import NamespacePickler, deserialize

_DEFINITION_CLASSES = frozenset({"builtins.function", "builtins.type", "functools._lru_cache_wrapper"})
_logger = logging.getLogger(__name__)


def share_definitions_with_workers() -> None:
    """Patch spawned processes to load the definitions before any other part of their state."""
    SpawnProcess.__getstate__ = _get_process_state  # type: ignore[assignment,method-assign]


def _get_process_state(process: SpawnProcess) -> dict[str, Any]:
    return {"_main_definitions": _MainDefinitions(), **vars(process)}


class _MainDefinitions:
    def __reduce__(self) -> tuple[Any, ...]:
        namespace = vars(sys.modules["__main__"])
        variables, attributes = _collect_variables(namespace)
        packages = (value.__name__ for value in variables.values() if isinstance(value, types.ModuleType))
        modules = list(find_submodules(packages, attributes))
        return _load_definitions, (b"".join(NamespacePickler(namespace).serialize(variables)), modules)


def _collect_variables(namespace: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Return the definitions of `namespace` with the globals that they read, and their attribute names."""
    pending = [name for name, value in list(namespace.items()) if _is_definition(value)]
    variables, visited, attributes = {}, set(pending), set[str]()
    while pending:
        name, pickler = pending.pop(), NamespacePickler(namespace)
        try:
            value = resolve_lazy_import(namespace[name])
            if get_library(type(value)) == "multiprocessing":
                continue  # A copy of a shared value or a queue would not be shared.
            pickler.serialize(value)
        except Exception as error:  # The worker raises NameError if it reads `name`.
            _logger.debug("A global is not sent to a worker: %s", type(error).__name__)
            continue
        variables[name], usage = value, pickler.name_usage
        attributes |= usage.attributes
        reads = namespace.keys() & usage.reads - visited
        pending += reads
        visited |= reads
    return variables, attributes


def _is_definition(value: Any) -> bool:
    return not _DEFINITION_CLASSES.isdisjoint(get_mro_names(value)) and value.__module__ == "__main__"


def _load_definitions(pickled: bytes, modules: Iterable[str]) -> None:
    namespace, reason = vars(sys.modules["__main__"]), "it is not picklable or is newer than the pool"
    try:
        for name in modules:
            importlib.import_module(name)
        namespace.update(deserialize(Blob(pickled), namespace))
    except Exception as error:
        reason = f"loading the definitions raised {error!r}"
    namespace["__getattr__"] = functools.partial(_create_failing_task, reason)


def _create_failing_task(reason: str, name: str) -> Any:
    """Return a function in place of the undefined `name`, so that its task fails instead of the worker."""
    if name.startswith("__"):
        raise AttributeError(name)

    def raise_error(*_: Any, **__: Any) -> NoReturn:
        raise NameError(f"The worker process does not have {name}, because {reason}.")

    return raise_error
