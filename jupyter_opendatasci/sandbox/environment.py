"""Builds the guest's initial environment: an allowlist of variables, and private temporary directories."""

import contextlib
import os
import re
import shutil
import sys
from pathlib import Path

from ..config import get_cache_directory

_INHERITED_VARIABLE_PATTERN = re.compile(
    r"""
    HOME | USER | LOGNAME | LANG | LANGUAGE | LC_[A-Z]+ | LOCALE_ARCHIVE | TZ | TZDIR
    | (DY)?LD_(FALLBACK_)?LIBRARY_PATH | VIRTUAL_ENV | CONDA_(PREFIX|DEFAULT_ENV)
    | PYTHON(HOME|HASHSEED|UTF8|NOUSERSITE|USERBASE|WARNINGS|TZPATH|PYCACHEPREFIX|DONTWRITEBYTECODE)
    | [A-Z]+_(NUM|MAX|MAXIMUM|IO)_THREADS | LOKY_MAX_CPU_COUNT | MKL_THREADING_LAYER | KMP_DUPLICATE_LIB_OK
    | OPENBLAS_[A-Z0-9_]+ | MKL_(CBWR|ENABLE_INSTRUCTIONS) | NPY_(EN|DIS)ABLE_CPU_FEATURES
    | PANDAS_(COPY_ON_WRITE|INFER_STRING|FUTURE_INFER_STRING) | POLARS_FMT_[A-Z_]+
    | (GDAL|PROJ)_DATA | PROJ_LIB | FONTCONFIG_(FILE|PATH) | KERAS_BACKEND
    """,
    re.VERBOSE,
)
_SANDBOX_VARIABLE_PATTERN = re.compile(
    r"""
    TMPDIR | TE?MP | \w+_TEMP_(DIR|FOLDER) | XDG_\w+ | NUMBA_CACHE_DIR | IPYTHONDIR | MPL(CONFIGDIR|BACKEND)
    | PYTHON(HASHSEED|UNBUFFERED|DONTWRITEBYTECODE) | (NO|FORCE)_COLOR | CLICOLOR(_FORCE)? | TERM
    | (GIT_)?PAGER | (WAYLAND_)?DISPLAY | JPY_(PARENT_PID|INTERRUPT_EVENT)
    """,
    re.VERBOSE,
)
_FONT_CACHE = "sandbox-fonts"
_FONT_LIST_GLOB = "fontlist-*.json"
_MAX_FONT_LIST_BYTES = 20 << 20
_MAX_FONT_LISTS = 8


def is_inherited_variable(name: str) -> bool:
    """Return whether the guest starts with the host's value of the environment variable `name`."""
    return _INHERITED_VARIABLE_PATTERN.fullmatch(name) is not None


def is_sandbox_variable(name: str) -> bool:
    """Return whether `name` selects a private directory or a terminal, so that the host's value is wrong."""
    return _SANDBOX_VARIABLE_PATTERN.fullmatch(name) is not None


def build_executable_path() -> str:
    return os.pathsep.join(dict.fromkeys([os.path.dirname(sys.executable), *os.get_exec_path()]))


def prepare_guest_environment(temp_directory: str) -> dict[str, str]:
    """Create the guest's directories under `temp_directory`, and return its environment variables."""
    subdirectories = {
        "TMPDIR": "tmp",
        "JOBLIB_TEMP_FOLDER": "tmp",
        "XDG_CACHE_HOME": "cache",
        "NUMBA_CACHE_DIR": "cache",
        "XDG_CONFIG_HOME": "config",
        "IPYTHONDIR": "ipython",
        "MPLCONFIGDIR": "matplotlib",
    }
    for name in subdirectories.values():
        os.makedirs(f"{temp_directory}/{name}", exist_ok=True)
    _copy_matplotlib_config(Path(temp_directory, "matplotlib"))
    return {
        # A replay needs the same iteration order for sets of strings to reproduce output and results.
        "PYTHONHASHSEED": "0",
        **{name: value for name, value in os.environ.items() if is_inherited_variable(name)},
        **{variable: f"{temp_directory}/{name}" for variable, name in subdirectories.items()},
        "PATH": build_executable_path(),
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        # This also unbuffers C's stdout, so native output stays in order and survives a crash.
        "PYTHONUNBUFFERED": "1",
        "NO_COLOR": "1",
        "PAGER": "cat",
    }


def cache_font_list(temp_directory: str) -> None:
    """Cache a font list that a guest built, for later guests. The user's matplotlib never reads it."""
    with contextlib.suppress(OSError):
        for source in Path(temp_directory, "matplotlib").glob(_FONT_LIST_GLOB):
            cached = get_cache_directory() / _FONT_CACHE / source.name
            if source.resolve() != source or not source.is_file() or cached.exists():
                continue
            has_capacity = len(list(cached.parent.glob(_FONT_LIST_GLOB))) < _MAX_FONT_LISTS
            if has_capacity and source.stat().st_size <= _MAX_FONT_LIST_BYTES:
                cached.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source, cached)
                return


def _copy_matplotlib_config(target: Path) -> None:
    """Copy the user's styles to `target`, with the font list, which takes seconds to build."""
    config, cache = _get_matplotlib_directory("CONFIG"), _get_matplotlib_directory("CACHE")
    font_lists = [*(get_cache_directory() / _FONT_CACHE).glob(_FONT_LIST_GLOB), *cache.glob(_FONT_LIST_GLOB)]
    copies = {path.name: path for path in (*font_lists, *config.glob("matplotlibrc"))}
    copies |= {f"stylelib/{path.name}": path for path in config.glob("stylelib/*.mplstyle")}
    for name, source in copies.items():
        with contextlib.suppress(OSError):
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source, target / name)


def _get_matplotlib_directory(kind: str) -> Path:
    if configured := os.environ.get("MPLCONFIGDIR"):
        return Path(configured)
    if sys.platform == "darwin":
        return Path.home() / ".matplotlib"
    return Path(os.environ.get(f"XDG_{kind}_HOME") or Path.home() / f".{kind.lower()}", "matplotlib")
