"""Which thread a session is on."""

from jupyter_opendatasci.storage.sessions import BaseSessionManager, LocalSessionManager

__all__ = ["BaseSessionManager", "LocalSessionManager"]
