"""Defines `create_agent` separately, so that `Agent` is imported only when one is created."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..config import OpenDataSciConfig
    from .agent import Agent


def create_agent(
    path: str | os.PathLike[str], config: OpenDataSciConfig | None = None, **kwargs: Any
) -> Agent:
    """Create an agent on the directory or file `path`. For a file, code may read only that file."""
    from ..workspace.local import LocalWorkspace
    from .agent import Agent

    return Agent(LocalWorkspace(path), config=config, **kwargs)
