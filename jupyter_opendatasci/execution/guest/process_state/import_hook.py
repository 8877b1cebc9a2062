"""A meta path finder that loads the kernel's copy of a module, and runs each import in a context."""

import importlib.util
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, SourceFileLoader
from typing import Any


class ImportHook:
    def __init__(
        self,
        is_observed: Callable[[str], bool],
        get_file: Callable[[str], str | None],
        create_context: Callable[[str, str], AbstractContextManager[None]],
    ) -> None:
        """`get_file` returns a module's file in the kernel. `create_context` takes its name and file."""
        self._is_observed, self._get_file, self._create_context = is_observed, get_file, create_context
        self._is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_main_thread = threading.current_thread() is threading.main_thread()
        # With `target`, this is a reload, which reads the file as it would in the kernel.
        if self._is_searching or target or not is_main_thread or not self._is_observed(name):
            return None
        file = self._get_file(name)
        spec = (
            importlib.util.spec_from_file_location(name, file) if file else self._search_finders(name, path)
        )
        if spec and type(spec.loader) is SourceFileLoader:
            loader, execute = spec.loader, spec.loader.exec_module

            def exec_module(module: Any) -> None:
                vars(loader).pop("exec_module", None)
                with self._create_context(name, loader.path):
                    execute(module)

            vars(loader)["exec_module"] = exec_module
        return spec

    def _search_finders(self, name: str, path: Any) -> ModuleSpec | None:
        self._is_searching = True
        try:
            specs = (finder.find_spec(name, path) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            return next(filter(None, specs), None)
        finally:
            self._is_searching = False
