"""Reads the project instructions in `AGENTS.md`."""

import logging
import os
from pathlib import Path

from ..filesystem import read_text_prefix
from ..redaction import is_secret_name

MAX_CHARACTERS = 8_000
_logger = logging.getLogger(__name__)


def read_instructions(root: Path) -> str:
    """Return the text of `AGENTS.md` in `root`, or "" if the file is missing, unsafe or unreadable."""
    root = root.resolve()
    # The file is often a symlink to another tool's instructions, but must not expose a credential file.
    path = Path(os.path.realpath(root / "AGENTS.md"))
    if not (path.is_relative_to(root) and path.suffix == ".md" and os.path.isfile(path)):
        return ""
    if any(part.startswith(".") or is_secret_name(Path(part).stem) for part in path.relative_to(root).parts):
        return ""
    try:
        return read_text_prefix(path, MAX_CHARACTERS).strip()
    except OSError as error:
        _logger.info("AGENTS.md was not read: %s", error.strerror)
        return ""
