"""Transparently wraps functions of pandas and polars, immediately or when the library is imported."""

import functools
import importlib
import importlib.util
import os
import sys
from typing import Any

from .collector import InstrumentedFunction, WarningCollector, is_library_file

_CHECK_MODULES = {"pandas": "pandas_checks", "polars": "polars_checks"}
# `warnings` skips frames whose file name contains "importlib" and "_bootstrap", which preserves stacklevel.
_SKIPPED_FILE = "<data check, skipped like importlib._bootstrap>"
_wrapped_libraries: set[str] = set()


def install_wrappers() -> None:
    for library in _CHECK_MODULES.keys() - _wrapped_libraries:
        if library in sys.modules:
            _wrap_library(library)
        elif _IMPORT_HOOK not in sys.meta_path:
            sys.meta_path.insert(0, _IMPORT_HOOK)


def _wrap_library(library: str) -> None:
    _wrapped_libraries.add(library)
    directory = os.path.dirname(sys.modules[library].__file__ or "")
    for target in importlib.import_module(f"{__package__}.{_CHECK_MODULES[library]}").TARGETS:
        original = getattr(target.owner, target.name, None)
        if original is None:
            continue
        if isinstance(target.owner, type):
            wrapper = _MethodSelector(original, _create_wrapper(original, target, _SKIPPED_FILE))
        else:
            # pandas attributes a warning to the first frame outside its directory, which must be the user's.
            wrapper = _create_wrapper(original, target, os.path.join(directory, "<data check>"))
            # Pickle looks a function up in its defining module and requires the identical object.
            setattr(sys.modules[original.__module__], target.name, wrapper)
        setattr(target.owner, target.name, wrapper)


class _MethodSelector:
    """A descriptor that returns the instrumented method to a step's code, and otherwise the original."""

    def __init__(self, original: Any, instrumented: Any) -> None:
        self._original, self._instrumented = original, instrumented

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_active = instance is not None and WarningCollector.current is not None
        is_checked = is_active and not is_library_file(sys._getframe(1).f_code.co_filename)
        return (self._instrumented if is_checked else self._original).__get__(instance, owner)


def _create_wrapper(original: Any, target: InstrumentedFunction, filename: str) -> Any:
    check, precondition = target.check, target.precondition
    reads_caller_scope = target.name == "query"

    def call_and_check(*args: Any, **kwargs: Any) -> Any:
        rows_before = len(args[0]) if kwargs and kwargs.get("inplace") and args else None
        if reads_caller_scope:
            kwargs["level"] = kwargs.get("level", 0) + 1
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            # Remove this frame from the traceback. A bare `raise` does not add it again.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        collector = WarningCollector.current
        if collector is not None and (precondition is None or precondition(result)):
            collector.run_check(check, sys._getframe(1), args, kwargs, result, rows_before)
        return result

    call_and_check.__code__ = call_and_check.__code__.replace(co_filename=filename)
    return functools.wraps(original)(call_and_check)


class _ImportHook:
    """A meta path finder that delegates the search and wraps a library after its import."""

    _is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _CHECK_MODULES or name in _wrapped_libraries or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.origin is None:
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        def exec_module(module: Any) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            if hasattr(module, "DataFrame"):  # False for a user's module of the same name.
                _wrap_library(name)

        loader.exec_module = exec_module
        return spec


_IMPORT_HOOK = _ImportHook()
