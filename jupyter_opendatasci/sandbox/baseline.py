"""Prevents a sandbox from running with weaker confinement than was reported to the user."""

from ..errors import SandboxError
from .base import Confinement


class ConfinementBaseline:
    """The strongest confinement that the sandboxes of one factory have had."""

    def __init__(self) -> None:
        self._was_full = False
        self._held_guards: set[str] = set()

    def accept_confinement(self, confinement: Confinement) -> None:
        """Merge `confinement` into the baseline, or raise `SandboxError` if it is weaker."""
        held_guards = {name for name, holds in confinement.guards.items() if holds}
        if (self._was_full and not confinement.holds) or not self._held_guards <= held_guards:
            raise SandboxError(
                f"The sandbox could not be confined again. {confinement.problem} "
                "To be asked about running with less confinement, restart the kernel."
            )
        self._was_full |= confinement.holds
        self._held_guards |= held_guards
