"""The placeholder that the sandbox receives for a value that stays in the user's kernel."""

import contextlib
import sys
import traceback
import types
from typing import Any, ClassVar, NoReturn

from ..redaction import MASK

CREDENTIAL = "a credential"
WITHHELD_PREFIX = "withheld:"
"""Prefix of a placeholder's persistent id. The rest is its description."""


class Withheld:
    """Replaces a part of a variable. Every operation except `repr` raises `RuntimeError`."""

    _last_reported_code: ClassVar[types.CodeType | None] = None

    def __init__(self, description: str) -> None:
        self._description = description

    def __repr__(self) -> str:
        return MASK if self._description == CREDENTIAL else f"<{self._description}, in the user's kernel>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._raise_error()

    def _raise_error(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(
            f"This is {self._description}, which stays in the user's kernel. Use run_in_kernel."
        )

    def _report_and_raise(self, *_: Any) -> NoReturn:
        """Also write to stderr, once per step, because the hash tables of pandas discard the exception."""
        stack = (frame.f_code for frame, _line in traceback.walk_stack(sys._getframe()))
        step_code = next((code for code in stack if code.co_filename.startswith("<step ")), None)
        if step_code and step_code is not Withheld._last_reported_code:
            Withheld._last_reported_code = step_code
            with contextlib.suppress(OSError, ValueError):
                print(
                    f"The step compared or hashed {self._description} that the sandbox does not have, so any "
                    "result that depends on it is invalid. Use run_in_kernel.",
                    file=sys.stderr,
                )
        self._raise_error()

    def __hash__(self) -> int:
        # cloudpickle, and hence joblib, caches by code object in a weak mapping, which hashes its constants.
        if sys._getframe(1).f_globals.get("__name__") != "weakref":
            self._report_and_raise()
        return id(self)

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _report_and_raise
    __str__ = __format__ = __bytes__ = __bool__ = __int__ = __float__ = __len__ = _raise_error
    __add__ = __radd__ = __mul__ = __rmul__ = __mod__ = __call__ = __enter__ = __exit__ = _raise_error
    __getitem__ = __setitem__ = __delitem__ = __contains__ = _raise_error
