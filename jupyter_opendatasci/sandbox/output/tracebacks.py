"""Formats a short traceback: the generated code's frames and the last library frame."""

import errno
import os
import socket
import sys
import traceback

from ..protocol import truncate_text

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_MAX_FRAMES = 8
_MAX_CAUSES = 2
_NETWORK_ADVICE = "The sandbox has no network."
_FILE_ACCESS_ADVICE = (
    "The sandbox reads only the working directory and allowed directories, never dot-files or secrets, "
    "and writes only under the working directory."
)


def is_step_file(filename: str) -> bool:
    return filename.startswith(("<step ", "<timed ", "<magic-"))


def format_traceback(error: BaseException) -> str:
    chain = [error]
    while len(chain) < 20 and (cause := _get_cause(chain[-1])):
        chain.append(cause)
    distinct_causes = (cause for cause in chain[1:][-_MAX_CAUSES:] if str(cause) != str(error))
    causes = [f"Caused by {_format_summary(cause)}" for cause in distinct_causes]
    advice = dict.fromkeys(filter(None, map(_get_advice, chain)))
    return truncate_text("\n".join([*_format_frames(error), _format_summary(error), *causes, *advice]))


def find_error_line(error: BaseException) -> int:
    """Return the number of the step's line that raised `error`, or 0 if it is unknown."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if is_step_file(frame.f_code.co_filename):
            return line or 0
    return max(error.lineno or 0, 0) if isinstance(error, SyntaxError) else 0


def _get_cause(error: BaseException) -> BaseException | None:
    return error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _format_summary(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).rstrip()


def _format_frames(error: BaseException) -> list[str]:
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if not _is_internal_file(frame.filename)]
    relevant = [frame for frame in frames if frame is frames[-1] or not _is_library_file(frame.filename)]
    if all(_is_library_file(frame.filename) for frame in relevant):
        return []
    lines = [_format_frame(frame) for frame in relevant]
    if len(lines) > _MAX_FRAMES:
        half = _MAX_FRAMES // 2
        lines[half:-half] = [f"  [{len(lines) - _MAX_FRAMES:,} more frames]"]
    return ["Traceback (most recent call last):", *lines]


def _format_frame(frame: traceback.FrameSummary) -> str:
    name = frame.filename.rpartition("-packages/")[2]
    location = f'  File "{name}", line {frame.lineno}, in {frame.name}'
    return f"{location}\n    {frame.line[:300]}" if frame.line else location


def _is_internal_file(filename: str) -> bool:
    return filename.startswith((_PACKAGE_DIRECTORY, "<frozen importlib")) or "/IPython/" in filename


def _is_library_file(filename: str) -> bool:
    if is_step_file(filename) or filename.startswith("<cell "):  # The latter was sent with its source.
        return False
    is_installed = "-packages/" in filename or filename.startswith(f"{sys.base_prefix}/lib")
    return is_installed or not os.path.isabs(filename)


def _get_advice(error: BaseException) -> str:
    if isinstance(error, socket.gaierror):
        return _NETWORK_ADVICE
    if isinstance(error, OSError) and error.errno == errno.EOPNOTSUPP and not error.filename:
        return _NETWORK_ADVICE
    return _FILE_ACCESS_ADVICE if isinstance(error, PermissionError) and error.errno == errno.EACCES else ""
