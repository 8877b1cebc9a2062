"""What one execution of a cell displayed and left behind, in one form for the kernel and the agent."""

import base64
import hashlib
import html
import io
import re
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from jupyter_opendatasci.messages import HINT_PREFIX, NO_OUTPUT_MESSAGE, Message
from jupyter_opendatasci.sandbox.protocol import MAX_IMAGE_SIDE
from tests.support.kernel_client import Cell

_ESCAPE_PATTERN = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[^\n]*\r(?=[^\n])")
_ADDRESS_PATTERN = re.compile(r"\b0x[0-9a-fA-F]{8,}\b")
_DEFAULT_REPR_PATTERN = re.compile(r"(?:<[\w.]+(?: object)?(?: at 0x\w+)?>)?")
# These lines of a step's report say nothing about a difference between the sandbox and the kernel.
_UNRELATED_PREFIXES = ("Data warning:", HINT_PREFIX, NO_OUTPUT_MESSAGE, "[a plot")


@dataclass(frozen=True)
class Variable:
    digest: str
    description: str
    has_handle: bool
    has_figure: bool
    global_names: list[str]
    opaque_types: list[str]


@dataclass
class State:
    variables: dict[str, Variable] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    generators: str = ""
    """The state of the global random generators."""


@dataclass
class Observation:
    lines: list[str] = field(default_factory=list)
    """The lines of stdout and of displayed values."""
    images: list[str] = field(default_factory=list)
    error: str = ""
    state: State = field(default_factory=State)
    seconds: float = 0.0


@dataclass
class AgentObservation(Observation):
    notices: list[str] = field(default_factory=list)
    sandbox_digests: dict[str, str] = field(default_factory=dict)
    unreturned: dict[str, str] = field(default_factory=dict)
    """The stated reason for each variable that cannot leave the sandbox."""
    state_after_undo: State = field(default_factory=State)


def split_lines(text: str) -> list[str]:
    """Return the non-empty lines of `text`, without terminal codes and memory addresses."""
    text = _ADDRESS_PATTERN.sub("0x…", _ESCAPE_PATTERN.sub("", text))
    return [line.rstrip() for line in text.splitlines() if line.strip()]


def _describe_image(data: str) -> str:
    image = Image.open(io.BytesIO(base64.b64decode(data)))
    image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    return f"{image.size} {hashlib.blake2b(image.convert('RGBA').tobytes(), digest_size=8).hexdigest()}"


def _extract_text(data: dict[str, Any]) -> str:
    """Return the plain text of a MIME bundle, or the text of its markup if it has only a default repr."""
    text, markup = data.get("text/plain", ""), data.get("text/html", "")
    if not _DEFAULT_REPR_PATTERN.fullmatch(text):
        return str(text)
    markup = "" if "<script" in markup else " ".join(re.sub(r"(?s)<style.*?</style>", "", markup).split())
    rows = re.sub(r"<[^<>]*>", " ", re.sub(r"</(?:tr|p|li|h\d)>|<br ?/?>", "\n", markup)).splitlines()
    visible = "\n".join(" ".join(html.unescape(row).split()) for row in rows).strip()
    return str(data.get("text/markdown") or data.get("text/latex") or visible or text)


def read_cell(cell: Cell) -> Observation:
    observation, text = Observation(), ""
    for output in [*cell.outputs, *(item for item in cell.reply.get("payload", ()) if "data" in item)]:
        if output.get("name") == "stdout":
            text += output["text"]
        elif data := output.get("data"):
            text += f"\n{_extract_text(data)}\n"
            if image := data.get("image/png") or data.get("image/jpeg"):
                observation.images.append(_describe_image(image))
    observation.lines, observation.error = split_lines(text), "\n".join(split_lines(cell.error))
    return observation


def read_tool_result(message: Message) -> AgentObservation:
    observation, text = AgentObservation(), ""
    for output in message.outputs:
        if output.kind == "stdout":
            text += output.text
        elif output.kind == "error":
            lines = split_lines(output.text)
            summary = (line for line in lines if not line.startswith(("  File ", "    ", "Traceback (")))
            observation.error = "\n".join(summary)
        elif output.kind != "stderr":
            text += f"\n{output.text}\n"
        if output.image:
            observation.images.append(_describe_image(output.image.data))
    observation.lines = split_lines(text)
    output_text = "\n".join(output.text for output in message.outputs)
    observation.notices = [
        line
        for line in message.content.splitlines()
        if line not in output_text and "print less" not in line
        if not line.startswith(_UNRELATED_PREFIXES) or "The sandbox does not have" in line
    ]
    return observation
