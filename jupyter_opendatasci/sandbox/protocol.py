"""The messages between the host, the guest and the supervisor, and the validation of the guest's."""

import fcntl
import os
import stat
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from ..formatting import truncate_middle
from .channel import FrameError
from .launch_config import LaunchConfig
from .mechanisms import Feature
from .static_grants import Grant

MAX_TEXT_LENGTH = 20_000
MAX_HTML_LENGTH = 500_000
MAX_IMAGE_BYTES = 3_500_000
MAX_IMAGE_SIDE = 1_500
MAX_PATHS = 200_000

Text = Annotated[str, Meta(max_length=2 * MAX_TEXT_LENGTH)]
Name = Annotated[str, Meta(max_length=100, pattern=r"\A\w*\Z")]
Paths = Annotated[tuple[Annotated[str, Meta(max_length=4096)], ...], Meta(max_length=MAX_PATHS)]


class StartRequest(Struct):
    config: LaunchConfig
    grants: list[Grant]
    probe_port: int


class ExecuteRequest(Struct, tag=True):
    code: str
    config: LaunchConfig | None = None
    """Set if it has changed since the previous request, as in `CallRequest`."""


class CallRequest(Struct, tag=True):
    function: str
    value: Any
    config: LaunchConfig | None = None


class StartResponse(Struct, tag=True):
    """The only response that is sent before any generated code has run."""

    guards: dict[str, bool]
    problem: Text = ""
    """The reason why the guest could not confine itself. The guest then exits."""
    missing_features: tuple[Feature, ...] = ()
    ungranted_paths: Paths = ()
    """Installed paths that Landlock fails to grant and `config.ungranted` lacks. The guest then exits."""


class ExecuteResponse(Struct, tag=True):
    error_type: Name = ""
    error_line: Annotated[int, Meta(ge=0, le=10**9)] = 0
    traceback: Text = ""
    read_paths: Paths = ()
    refused_paths: Paths = ()
    """Like `read_paths`, filled only if no broker intercepts the guest's file calls."""


class CallResponse(Struct, tag=True):
    value: Any = None
    error: Text = ""


class SupervisorRequest(Struct):
    action: Literal["begin", "interrupt", "report", "kill", "configure"]
    """The supervisor responds to the last three with a `GuestStatus`."""
    config: LaunchConfig | None = None


class GuestStatus(Struct):
    """The guest's state, and the paths that it accessed since the previous status."""

    pid: int = 0
    exit_reason: str = ""
    exceeded_limit: str = ""
    read_paths: list[str] = msgspec.field(default_factory=list)
    refused_paths: list[str] = msgspec.field(default_factory=list)


class DisplayMessage(Struct):
    """One line of the display pipe."""

    kind: Literal["display", "result", "error"]
    text: Text
    html: Annotated[str, Meta(max_length=MAX_HTML_LENGTH)] = ""
    image: Annotated[bytes, Meta(max_length=MAX_IMAGE_BYTES)] = b""
    figure_digest: Name = ""


def parse_frame[Frame: Struct](frame_type: type[Frame], body: bytes, fds: Sequence[int] = ()) -> Frame:
    """Validate `fds` and decode `body` as `frame_type`. Raise only `FrameError`."""
    if fds and frame_type is not CallResponse:
        raise FrameError("unexpected descriptors")
    for fd in fds:
        # A pipe would block its reader, and an O_PATH descriptor does not prove read access.
        unreadable = fcntl.fcntl(fd, fcntl.F_GETFL) & (getattr(os, "O_PATH", 0) | os.O_WRONLY)
        if unreadable or not stat.S_ISREG(os.fstat(fd).st_mode):
            raise FrameError("a descriptor that is not a readable file")
    try:
        return msgspec.json.decode(body, type=frame_type)
    except msgspec.DecodeError, ValueError, RecursionError:
        raise FrameError("a message that is not valid") from None


def truncate_text(text: str) -> str:
    """Return `text` as valid Unicode, with its middle removed if it exceeds `MAX_TEXT_LENGTH`."""
    return truncate_middle(text, MAX_TEXT_LENGTH).encode(errors="replace").decode()
