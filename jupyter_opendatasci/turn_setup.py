"""The options and the model with which a turn started, stored so that it resumes with both."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct


class TurnOptions(Struct, frozen=True, omit_defaults=True):
    """The flags of one turn, which answer its questions in advance."""

    out: Sequence[str] = ()
    apply: Literal["ask", "always", "never"] = "ask"
    answer: str | None = None
    trust: bool = False
    plan: bool = False
    note: str = ""
    """Text sent to the model with the prompt. Like outputs, it is excluded from notebook metadata."""
    require_approval: bool = False
    """Every change needs approval, new variables included, so `apply="never"` drops them all."""


class TurnSetup(Struct, frozen=True, omit_defaults=True):
    options: TurnOptions
    server_digest: str
    """Digest of the `provider` and `base_url` settings. `model` is valid only on that server."""
    model: str | None = None
    """The `model` setting. None selects the provider's default."""
