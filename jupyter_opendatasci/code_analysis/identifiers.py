"""Classifies names as variables or temporaries by their spelling."""

import builtins
import keyword
import re

_RESERVED_PATTERN = re.compile(r"_+|_i{1,3}|_i?\d+|_[iod]h|_exit_code|In|Out|get_ipython|exit|quit|__.*__")
_BUILTIN_NAMES = frozenset({*vars(builtins), "display"})


def is_variable(name: object) -> bool:
    """Return whether `name` is an identifier that neither Python nor IPython reserves."""
    if type(name) is not str:
        return False
    return name.isidentifier() and not keyword.iskeyword(name) and not _RESERVED_PATTERN.fullmatch(name)


def is_temporary_name(name: str) -> bool:
    return name.startswith("_") or name in _BUILTIN_NAMES
