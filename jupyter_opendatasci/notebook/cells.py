"""The notebook cell type that the frontend, the saved file and the execution log share."""

from typing import Literal

import msgspec


class Cell(msgspec.Struct, frozen=True):
    id: str
    kind: Literal["code", "markdown", "raw"]
    source: str
    active: bool = False
    failed: bool = False
    """Whether the cell has an error output."""
