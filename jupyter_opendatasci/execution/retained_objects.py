"""Objects and temporaries that stay in the sandbox between turns.

The host holds a backup of each for crash recovery, as bytes that it never unpickles.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..code_analysis.definitions import Definition
from ..code_analysis.name_usage import NameUsage
from ..serialization.blobs import Blob
from .protocol import RetainedInfo
from .variable_serializer import SerializedVariables

_MAX_VERSIONS = 3


@dataclass
class RetainedObject:
    payload: SerializedVariables
    turn_id: str
    is_temporary: bool
    definition: Definition | None = None
    pull_id: str = ""
    """The id of the pull that copied this version to the user's kernel."""

    def set_backup(self, info: RetainedInfo, blobs: list[Blob], sent: dict[str, SerializedVariables]) -> None:
        """Complete `payload` from the untrusted `info`. `sent` holds the turn's payloads by key."""
        index = info.blob_index
        self.payload.blob = blobs[index] if index is not None and 0 <= index < len(blobs) else None
        dependencies = (sent[key] for key in info.dependencies if key in sent)
        self.payload.dependencies = [payload for payload in dependencies if not payload.created_in_sandbox]
        self.payload.usage = NameUsage(info.reads, info.uses_dynamic_lookup, info.attributes)


RetainedByName = dict[str, RetainedObject]


@dataclass
class _Removal:
    """Hides the earlier versions of a name until `turn_id` is undone."""

    turn_id: str


@dataclass
class RetainedObjects:
    _versions: dict[str, list[RetainedObject | _Removal]] = field(default_factory=dict)
    """Each name's versions, oldest first. Undo restores an earlier one."""
    _undone_count: int = 0

    def copy(self) -> RetainedObjects:
        return RetainedObjects(dict(self._versions), self._undone_count)

    def get_current(self, undone_turn_ids: Sequence[str]) -> RetainedByName:
        """Return the latest version of each name, after dropping those of newly undone turns."""
        if undone := set(undone_turn_ids[self._undone_count :]):
            self._versions = {
                name: remaining
                for name, versions in self._versions.items()
                if (remaining := [version for version in versions if version.turn_id not in undone])
            }
            self._undone_count = len(undone_turn_ids)
        latest = {name: versions[-1] for name, versions in list(self._versions.items())}
        return {name: version for name, version in latest.items() if isinstance(version, RetainedObject)}

    def remove(self, names: Iterable[str], turn_id: str = "") -> None:
        """Remove `names`. Undoing `turn_id`, by default the pull of each, restores them."""
        for name in names:
            versions = self._versions.get(name)
            if not versions or not isinstance(latest := versions[-1], RetainedObject):
                continue
            if remover := turn_id or latest.pull_id:
                self._versions[name] = [*versions, _Removal(remover)][-_MAX_VERSIONS:]
            else:
                del self._versions[name]

    def retain(
        self, turn_id: str, is_temporary_by_name: Mapping[str, bool], definitions: Mapping[str, Definition]
    ) -> RetainedByName:
        """Add and return a version of each name. `SandboxSession.end_turn` must then back them up."""
        retained = {}
        for name, is_temporary in is_temporary_by_name.items():
            payload = SerializedVariables({name: 0}, created_in_sandbox=True)
            retained[name] = RetainedObject(payload, turn_id, is_temporary, definitions.get(name))
            earlier = [] if is_temporary else self._versions.get(name, [])
            self._versions[name] = [*earlier, retained[name]][-_MAX_VERSIONS:]
        return retained
