"""A directory or a file as a workspace."""

from jupyter_opendatasci.workspace.local import LocalWorkspace

__all__ = ["LocalWorkspace"]
