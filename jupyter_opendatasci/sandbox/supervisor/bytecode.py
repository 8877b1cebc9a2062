"""Compiles the installed modules that the guest imported from source.

The guest must not write bytecode, which the user's kernel would load. Without this, a package that was
installed uncompiled, as uv does, would add seconds to every start.
"""

import contextlib
import os
import sys

from ..launch_config import LaunchConfig

_MAX_PENDING_SOURCES = 20_000


class BytecodeCompiler:
    def __init__(self, config: LaunchConfig) -> None:
        self._package_prefixes = tuple(f"{path}/" for path in config.installed if path.endswith("-packages"))
        self._sources: set[str] = set()

    def queue_source(self, path: str) -> None:
        if path.endswith(".py") and len(self._sources) < _MAX_PENDING_SOURCES and not sys.dont_write_bytecode:
            self._sources.add(path)

    def compile_next_source(self) -> bool:
        """Compile one queued source file. Return False if the queue was empty."""
        if not self._sources:
            return False
        import compileall

        source = os.path.realpath(self._sources.pop())
        if source.startswith(self._package_prefixes) and os.access(os.path.dirname(source), os.W_OK):
            with contextlib.suppress(Exception):
                compileall.compile_file(source, quiet=2)
        return True
