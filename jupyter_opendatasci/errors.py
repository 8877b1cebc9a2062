"""Exceptions with user-facing messages that state the cause and the next action."""


class OpenDataSciError(Exception):
    """The base class of every exception that this package raises deliberately."""

    def _render_traceback_(self) -> list[str]:
        # IPython displays these lines instead of the traceback.
        return [f"{type(self).__name__}: {self}"]


class ConfigError(OpenDataSciError, ValueError):
    """A setting, flag or command is invalid."""


class ModelError(OpenDataSciError):
    """The model returned no usable reply."""


class ContextOverflowError(ModelError):
    """The conversation exceeds the model's context window."""


class SandboxError(OpenDataSciError):
    """The sandbox failed to start or sent an invalid message."""


class WorkspaceError(OpenDataSciError):
    """Variables or files could not be read, applied or restored."""


class ThreadError(OpenDataSciError):
    """A stored thread is corrupt, too large or from a newer release."""


class TurnError(OpenDataSciError):
    """A turn ended without an answer."""


def format_missing_extra(extra: str) -> str:
    return f"That needs the `{extra}` extra. Run `pip install 'jupyter-opendatasci[{extra}]'`."
