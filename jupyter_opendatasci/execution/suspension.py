"""The host's copy of an interrupted turn, from which the turn can continue in an empty sandbox."""

from dataclasses import dataclass

from ..values.fingerprint import is_opaque
from ..workspace.files import FILE_KEY_PREFIX
from .retained_objects import RetainedByName
from .sandbox_session import JournalEntry
from .transaction import Transaction


@dataclass
class Suspension:
    transaction: Transaction
    journal: tuple[JournalEntry, ...]

    async def is_current(self, retained: RetainedByName) -> bool:
        """Return whether each variable, file and retained object that the turn has read is unchanged."""
        transaction, workspace = self.transaction, self.transaction.workspace
        if transaction.root != workspace.root:
            return False
        expected = {key: value for key, value in transaction.reads.items() if key.startswith(FILE_KEY_PREFIX)}
        for name, payload in transaction.sent_variables.items():
            # The next step reloads a variable that the turn's own kernel step has changed.
            if workspace.variable_revisions.get(name, 0) > transaction.revision:
                continue
            if payload.created_in_sandbox:
                if name not in retained or retained[name].payload is not payload:
                    return False
            elif not payload.modules:
                expected[name] = payload.fingerprints[payload.indexes[name]]
        if any(map(is_opaque, expected.values())):
            return False
        return await workspace.compute_fingerprints(expected) == expected
