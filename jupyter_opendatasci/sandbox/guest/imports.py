"""Distinguishes the import system's directory listings from those of the generated code."""

import functools
import os
import posix
import sys
from importlib.machinery import FileFinder
from typing import Any

from ..launch_config import IMPORT_SEARCH_SUFFIX

_IMPORT_SYSTEM_MODULES = ("importlib", "_frozen_importlib", "pkg_resources", "pkgutil")


def mark_import_searches() -> None:
    """Patch `listdir` to mark the import system's calls, which must not count as reads of the workspace."""
    original_listdir = os.listdir

    @functools.wraps(original_listdir)
    def listdir(path: Any = None) -> Any:
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        if isinstance(path, str) and caller.startswith(_IMPORT_SYSTEM_MODULES):
            path += IMPORT_SEARCH_SUFFIX
        return original_listdir(path)

    os.listdir = posix.listdir = listdir
    os.supports_fd.add(listdir)


def invalidate_finder_caches() -> None:
    """Make staged modules importable: they do not change the directory mtime that finders cache by."""
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, FileFinder) and not path.startswith((sys.prefix, sys.base_prefix)):
            finder.invalidate_caches()
