"""Runs the checks of one step and groups their findings by source line."""

import functools
import linecache
import logging
import os
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, ClassVar, NamedTuple

from ..formatting import pluralize, truncate

MAX_WARNINGS = 8
# After this many calls from one line, only checks that are cheap relative to the call are run.
_MAX_FULL_CHECKS = 50
_LARGE_ROW_COUNT = 20_000
# The total time of one step's queries that count the rows of lazy frames.
_MAX_QUERY_SECONDS = 2.0
# These functions forward the user's call, as in `df.apply(pd.to_numeric)`.
_FORWARDING_FUNCTIONS = {
    "pandas.core.apply": ("apply", "apply_standard", "apply_series_generator", "f"),
    "pandas.core.frame": ("apply",),
    "pandas.core.common": ("pipe",),
    "pandas.core.generic": ("pipe",),
}
_logger = logging.getLogger(__name__)


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    # The row count before a call with `inplace=True`.
    rows_before: int | None
    is_repeat: bool

    def get_argument(self, index: int, name: str, default: Any = None) -> Any:
        return self.args[index] if index < len(self.args) else self.kwargs.get(name, default)

    def allows_full_check(self, row_count: int) -> bool:
        return not self.is_repeat or row_count >= _LARGE_ROW_COUNT


class Finding(NamedTuple):
    text: str
    # The label may derive from data, so it is shown only if the code contains it as a literal.
    column: Any = None


type Check = Callable[[Call], Iterator[Finding]]


class InstrumentedFunction(NamedTuple):
    owner: Any
    name: str
    check: Check
    # A predicate on the result that is cheap enough for every call, including the library's internal ones.
    precondition: Callable[[Any], bool] | None = None


@functools.lru_cache(maxsize=1024)
def is_library_file(filename: str) -> bool:
    prefixes = (sysconfig.get_path("stdlib"), "<frozen", os.path.dirname(__file__))
    return "site-packages" in filename or "dist-packages" in filename or filename.startswith(prefixes)


def _find_user_frame(frame: FrameType | None) -> FrameType | None:
    """Return the frame of the user's code that made the call, or None for a library's internal call."""
    while frame and is_library_file(frame.f_code.co_filename):
        if frame.f_code.co_name not in _FORWARDING_FUNCTIONS.get(frame.f_globals.get("__name__", ""), ()):
            return None
        frame = frame.f_back
    return frame


class WarningCollector:
    current: ClassVar[WarningCollector | None] = None

    def __init__(self, code: str) -> None:
        self._code = code
        self.remaining_query_seconds = _MAX_QUERY_SECONDS
        self._call_counts: Counter[Any] = Counter()
        self._messages: dict[Any, str] = {}
        self._finding_counts: Counter[Any] = Counter()

    def run_check(self, check: Check, caller: FrameType, *call_fields: Any) -> None:
        frame = _find_user_frame(caller)
        if frame is None:
            return
        site = (frame.f_code.co_filename, frame.f_lineno, check)
        self._call_counts[site] += 1
        call = Call._make((*call_fields, self._call_counts[site] > _MAX_FULL_CHECKS))
        try:
            for finding in check(call):
                self._record_finding(frame, site, finding)
        except Exception as error:  # A check that fails on these arguments must not fail the user's call.
            _logger.debug("Skipping the data check %s: %s", check.__name__, type(error).__name__)

    def _record_finding(self, frame: FrameType, site: Any, finding: Finding) -> None:
        name = finding.column
        is_literal = type(name) is str and any(f"{q}{name}{q}" in self._code for q in "'\"")
        key = (site, name if is_literal else None)
        self._finding_counts[key] += 1
        if key not in self._messages and len(self._messages) < MAX_WARNINGS:
            suffix = f" in {name!r}" if is_literal else ""
            self._messages[key] = f"{self._format_location(frame)}: {finding.text}{suffix}"

    def _format_location(self, frame: FrameType) -> str:
        code, number = frame.f_code, frame.f_lineno
        # IPython strips a cell's leading blank lines and stores the executed source in linecache.
        line = linecache.getline(code.co_filename, number).strip()
        if not line and code.co_name == "<module>":
            line = "".join(self._code.splitlines()[number - 1 : number]).strip()
        if line and line in self._code:
            return f"Line {number}, `{truncate(line, 90)}`"
        return f"Line {number}" if code.co_name.startswith("<") else f"In {code.co_name}()"

    def format_warnings(self) -> list[str]:
        lines = []
        for key, text in self._messages.items():
            if repeat_count := self._finding_counts[key] - 1:
                bound = "at least " if self._call_counts[key[0]] > _MAX_FULL_CHECKS else ""
                text += f". The same happened {bound}{pluralize(repeat_count, 'more time')} there"
            lines.append(f"{text}.")
        if omitted_count := len(self._finding_counts) - len(self._messages):
            lines.append(f"There are similar warnings for {pluralize(omitted_count, 'more location')}.")
        return lines
