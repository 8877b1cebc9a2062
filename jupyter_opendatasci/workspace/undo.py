"""Updates the user's variables and files atomically, and stores the backups that undo needs.

Names are rebound and objects are never mutated, so a reference to the old value is a sufficient backup.
Classes are the exception, since instances reference them: their attributes are set and backed up.
Only `can_undo` and `log` may be used outside the caller thread.
"""

import contextlib
import itertools
import logging
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from ..concurrency import defer_interrupts_for_job
from ..errors import WorkspaceError
from ..messages import Change
from ..sandbox.staged_file import StagedFile
from ..serialization.blobs import Blob
from ..serialization.pickler import NamespacePickler, deserialize
from ..values.diff import describe_value
from ..values.fingerprint import compute_fingerprint, is_opaque
from ..values.parts import Parts, find_parts
from ..values.size import estimate_size
from .databases.transaction import DatabaseTransaction
from .file_changes import PrivateDirectory
from .file_transaction import back_up_entries, list_ancestors
from .files import FILE_KEY_PREFIX, fingerprint_file
from .shared_backups import Snapshots, restore_snapshots, take_snapshots
from .write_log import Key, Write, WriteLog, get_key

_logger = logging.getLogger(__name__)
MAX_UNDO_DEPTH = 20
MAX_DISK_BYTES = 10 << 30
_MIN_SPILL_BYTES = 1 << 16
UNDEFINED: Any = object()
"""The sentinel value of an unbound name."""
ClassAttributes = dict[type, dict[str, Any]]


def copy_attributes(classes: Iterable[type]) -> ClassAttributes:
    return {cls: dict(vars(cls)) for cls in classes}


def set_attributes(classes: ClassAttributes) -> None:
    for cls, attributes in classes.items():
        for name in vars(cls).keys() - attributes.keys():
            delattr(cls, name)
        for name, value in attributes.items():
            if vars(cls).get(name, UNDEFINED) is not value:
                setattr(cls, name, value)


@dataclass(eq=False)
class Update:
    """The new variable values and file contents for `changes`."""

    turn_id: str
    root: Path
    changes: list[Change]
    values: dict[str, Any]
    contents: dict[str, StagedFile]
    classes: ClassAttributes = field(default_factory=dict)
    reads: Collection[str] = ()
    """The variables, and the files as `file:PATH`, that the new values were computed from."""
    agent_fingerprints: dict[str, str] = field(default_factory=dict)
    """The new entries of `UndoStack.agent_fingerprints`. An empty fingerprint removes the entry."""


@dataclass(eq=False)
class _Backup(Update):
    """The inverse of an update."""

    implied_directories: set[str] = field(default_factory=set)
    """The directories in `contents` that were created only as the parents of new files."""
    directory: PrivateDirectory = field(default_factory=PrivateDirectory)
    snapshots: Snapshots = field(default_factory=list)
    spill_path: Path | None = None
    spill_references: Parts = field(default_factory=dict)
    """The user's current objects that the spilled values contain."""
    memory_bytes: int = 0
    disk_bytes: int = 0


@dataclass(frozen=True)
class UndoPlan:
    """The later changes that undoing one turn would also discard."""

    dependents: list[str]
    """The ids of the turns that changed its results afterwards."""
    edited: list[str]
    """The variables and files of all these turns that the user has edited since."""
    conflicts: list[str]
    """The variables and files of the turn itself that have changed since, by a turn or an edit."""


@dataclass
class Redo:
    """The state that reverses `UndoStack.revert`."""

    backup: _Backup
    log: WriteLog
    backups: dict[int, _Backup]
    expected: dict[Key, str] = field(default_factory=dict)
    """The fingerprints immediately after the revert."""
    expected_log: WriteLog | None = None


class UndoStack:
    def __init__(self, variables: MutableMapping[str, Any]) -> None:
        self._variables = variables
        self._backups: dict[int, _Backup] = {}
        """Backups by id, least recently used first."""
        self._sequence = itertools.count()
        self.log = WriteLog()
        self._replaceable: dict[str, set[Key]] = {}
        """For a replayed turn, the keys whose next write replaces that of the turn's previous run."""
        self.agent_fingerprints: dict[str, str] = {}
        """The fingerprint of each agent-created variable after the agent's last write."""
        self.undone_turn_ids: list[str] = []
        """The undone turns, whose retained objects working copies discard."""

    def fingerprint_variable(self, name: str) -> str:
        return compute_fingerprint(self._variables[name]) if name in self._variables else ""

    def is_agent_owned(self, name: str, fingerprint: str) -> bool:
        return self.agent_fingerprints.get(name) == fingerprint and not is_opaque(fingerprint)

    def can_undo(self, turn_id: str) -> bool:
        backup_ids = self.log.required_backup_ids.get(turn_id)
        return backup_ids is not None and backup_ids <= self._backups.keys()

    def begin_rerun(self, turn_id: str, repeated: Collection[Key] = ()) -> None:
        """Make the next writes of `turn_id` replace its earlier ones. Writes to `repeated` add to them."""
        self._replaceable[turn_id] = self.log.select([turn_id]).keys() - set(repeated)

    def apply(self, update: Update, memory_mb: int, interrupted: threading.Event) -> None:
        sequence, writes = next(self._sequence), {}
        for change in (change for change in update.changes if change.action != "kept"):
            after, is_file = change.after, change.target == "file"
            if not is_file:
                # An object's fingerprint came from the untrusted sandbox, so it is recomputed.
                after = compute_fingerprint(update.values[change.name]) if change.runs_code else after
                is_agent_owned = not change.before or self.is_agent_owned(change.name, change.before)
                update.agent_fingerprints[change.name] = after if is_agent_owned else ""
            is_derived = bool(change.before) and FILE_KEY_PREFIX * is_file + change.name in update.reads
            writes[get_key(update.root, change)] = Write(
                update.turn_id, change.name, change.before, after, is_derived, sequence, sequence
            )
        replaceable = self._replaceable.get(update.turn_id, set())
        with _translate_os_errors("Nothing was applied"):
            backup = self._create_backup(update)
            backup.implied_directories = {n for n in update.contents if update.root / n not in writes}

            def update_log() -> None:
                self.log = self.log.append(update.turn_id, writes, replaceable)
                backup_ids = self.log.backup_ids[update.turn_id]
                backups = self._backups | {sequence: backup}
                self._backups = dict(sorted(backups.items(), key=lambda item: item[0] in backup_ids))
                self._enforce_limits(memory_mb << 20)
                if interrupted.is_set():
                    raise WorkspaceError("The turn was stopped, so nothing was applied.")

            self._apply_atomically(update, update_log, update.changes)
        replaceable -= writes.keys()

    def find_unedited(self, turn_id: str) -> set[Key]:
        """Return the variables and files that are unchanged since `turn_id` wrote them."""
        selected = self.log.select([turn_id])
        return {key for key, writes in selected.items() if self._get_fingerprint(key) == writes[-1].after}

    def amend(self, turn_id: str, root: Path, changes: list[Change], keys: set[Key]) -> list[Change]:
        """Record the current values of `keys` as results of `turn_id`, and return its updated `changes`."""
        current = {key: self._get_fingerprint(key) for key in keys}
        self.log = self.log.amend(turn_id, current)
        return [structs.replace(c, after=current.get(get_key(root, c), c.after)) for c in changes]

    def find_value(self, name: str, fingerprint: str) -> Any:
        """Return the current or backed-up value of `name` that has `fingerprint`, or `UNDEFINED`."""
        if self.fingerprint_variable(name) == fingerprint:
            return self._variables.get(name, UNDEFINED)
        for write in self.log.writes.get(name, ()):
            if write.before == fingerprint and (backup := self._backups.get(write.backup_id)):
                return self._load_values(backup)[name]
        return UNDEFINED

    def plan_undo(self, turn_id: str) -> UndoPlan:
        dependents = self.log.find_dependents(turn_id)
        edited, conflicts = [], []
        for key, writes in self.log.select({turn_id, *dependents}).items():
            current, first = self._get_fingerprint(key), writes[0]
            observed = [*(write.before for write in writes[1:]), current]
            if any(value not in (w.after, first.before) for w, value in zip(writes, observed, strict=True)):
                edited.append(first.name)
            turn_writes = [write for write in writes if write.turn_id == turn_id]
            if turn_writes and current != turn_writes[-1].after:
                conflicts.append(first.name)
        return UndoPlan(dependents, edited, conflicts)

    def undo(self, turn_id: str) -> list[Change]:
        """Undo `turn_id` and its dependents in one transaction, and return what was restored."""
        turn_ids = [turn_id, *self.log.find_dependents(turn_id)]
        with _translate_os_errors("Nothing was undone"):
            update = self._build_undo_update(turn_ids)
            self._apply_atomically(update, lambda: self._remove_turns(turn_ids, are_undone=True))
        self.undone_turn_ids += turn_ids
        return update.changes

    def revert(self, turn_id: str) -> tuple[list[Change], Redo]:
        """Restore the same state as `undo`, reversibly. The turns and their retained objects remain."""
        turn_ids = [turn_id, *self.log.find_dependents(turn_id)]
        with _translate_os_errors("Nothing was undone"):
            update = self._build_undo_update(turn_ids)
            redo = Redo(self._create_backup(update), self.log, self._backups)

            def update_log() -> None:
                redo.expected.update((key, self._get_fingerprint(key)) for key in self.log.select(turn_ids))
                self._remove_turns(turn_ids, are_undone=False)
                redo.expected_log = self.log

            self._apply_atomically(update, update_log)
        return update.changes, redo

    def redo(self, redo: Redo) -> bool:
        """Reverse the last `revert`. Return False, with no change, if the reverted state has changed."""
        current = {key: self._get_fingerprint(key) for key in redo.expected}
        if current != redo.expected or self.log is not redo.expected_log:
            return False

        def update_log() -> None:
            self.log, self._backups = redo.log, redo.backups

        with _translate_os_errors("The changes of the cell's previous turn were not restored"):
            self._apply_atomically(redo.backup, update_log)
        return True

    def load_previous_state(
        self, turn_ids: Collection[str], root: Path
    ) -> tuple[dict[str, Any], dict[str, StagedFile]]:
        """Return the values, and the contents of the files under `root`, that `turn_ids` replaced."""
        values, files, _ = self._read_backups(turn_ids)
        return values, _make_relative(root, {p: file for p, file in files.items() if p.is_relative_to(root)})

    def _get_fingerprint(self, key: Key) -> str:
        return fingerprint_file(key) if isinstance(key, Path) else self.fingerprint_variable(key)

    def _create_backup(self, update: Update) -> _Backup:
        old = {name: self._variables.get(name, UNDEFINED) for name in update.values}
        backup = _Backup(update.turn_id, update.root, [], old, {}, copy_attributes(update.classes))
        backup.agent_fingerprints = {name: self.agent_fingerprints.get(name, "") for name in old}
        backup.contents = back_up_entries(update.root, update.contents, backup.directory.create_path)
        backup.snapshots = take_snapshots(old, update.values, self._variables)
        backup.memory_bytes = estimate_size(old)
        backup.disk_bytes = sum(f.content.lstat().st_size for f in backup.contents.values() if f.content)
        return backup

    def _read_backups(
        self, turn_ids: Collection[str]
    ) -> tuple[dict[str, Any], dict[Path, StagedFile], dict[Key, _Backup]]:
        """Return each variable and file as it was before the first write by `turn_ids`, and its backup."""
        backups = {
            key: self._backups[writes[0].backup_id]
            for key, writes in self.log.select(turn_ids).items()
            if writes[0].backup_id in self._backups
        }
        loaded = {backup: self._load_values(backup) for backup in set(backups.values())}
        values, files = {}, {}
        for key, backup in backups.items():
            if isinstance(key, str):
                values[key] = loaded[backup][key]
                continue
            name = key.relative_to(backup.root).as_posix()
            files[key] = backup.contents[name]
            for parent in backup.implied_directories.intersection(list_ancestors(name)):
                files.setdefault(backup.root / parent, backup.contents[parent])
        return values, files, backups

    def _build_undo_update(self, turn_ids: list[str]) -> Update:
        """Return the update that reverses `turn_ids`."""
        if not all(map(self.can_undo, turn_ids)):
            raise WorkspaceError("The backup of that turn is no longer kept, so it cannot be undone.")
        values, files, backups = self._read_backups(turn_ids)
        # The working directory can differ between turns, and a transaction has one root.
        roots = [backups[path].root for path in files if path in backups]
        root = Path(os.path.commonpath(roots) if roots else "/")
        changes = [_describe_restore(key, chain, values) for key, chain in self.log.select(turn_ids).items()]
        classes = {
            cls: attributes
            for name, value in values.items()
            for cls, attributes in backups[name].classes.items()
            if cls is value
        }
        update = Update(turn_ids[0], root, changes, values, _make_relative(root, files), classes)
        update.agent_fingerprints = {name: backups[name].agent_fingerprints[name] for name in values}
        return update

    def _remove_turns(self, turn_ids: list[str], *, are_undone: bool) -> None:
        self.log = self.log.remove(turn_ids, are_undone=are_undone)
        self._retain_backups(self.log.backup_ids.values())

    def _retain_backups(self, backup_ids: Iterable[set[int]]) -> None:
        referenced = set().union(*backup_ids)
        self._backups = {key: backup for key, backup in self._backups.items() if key in referenced}

    def _apply_atomically(
        self, update: Update, update_log: Callable[[], None], approved: Iterable[Change] = ()
    ) -> None:
        """Apply `update`, or roll back on any exception, since an interrupt can be raised on any line."""
        old = {name: self._variables.get(name, UNDEFINED) for name in update.values}
        before = self.agent_fingerprints, self._backups, self.log
        expected = {change.name: change.before for change in approved if change.target == "file"}
        files = DatabaseTransaction(update.root, update.contents, expected)
        classes, is_done = copy_attributes(update.classes), False
        try:
            files.apply()
            self._bind_variables(update.values)
            set_attributes(update.classes)
            merged = self.agent_fingerprints | update.agent_fingerprints
            self.agent_fingerprints = {name: value for name, value in merged.items() if value}
            update_log()
            defer_interrupts_for_job()
            is_done = True
            files.finish()
        except BaseException:
            defer_interrupts_for_job()
            if is_done:
                files.finish()
            else:
                self.agent_fingerprints, self._backups, self.log = before
                self._bind_variables(old)
                set_attributes(classes)
                files.roll_back()
            raise

    def _bind_variables(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if value is UNDEFINED:
                self._variables.pop(name, None)
            else:
                self._variables[name] = value

    def _enforce_limits(self, max_memory_bytes: int) -> None:
        """Drop the backups of the least recently used turns. A turn can have any number of backups."""
        indices = {backup_id: index for index, backup_id in enumerate(self._backups)}
        by_turn = filter(None, (ids & indices.keys() for ids in self.log.backup_ids.values()))
        turns = sorted(by_turn, key=lambda ids: max(map(indices.__getitem__, ids)))[-MAX_UNDO_DEPTH:]
        self._retain_backups(turns)
        backups = self._backups
        for backup in backups.values():
            memory_bytes = sum(other.memory_bytes for other in backups.values())
            if memory_bytes > max_memory_bytes and backup.memory_bytes > _MIN_SPILL_BYTES:
                self._spill_values(backup)
        if self._exceeds_disk_limit():  # Undo does not need the values between a turn's applies.
            self._retain_backups(self.log.required_backup_ids.values())
        while len(turns) > 1 and self._exceeds_disk_limit():
            del turns[0]
            self._retain_backups(turns)

    def _exceeds_disk_limit(self) -> bool:
        return sum(backup.disk_bytes for backup in self._backups.values()) > MAX_DISK_BYTES

    def _spill_values(self, backup: _Backup) -> None:
        """Move the large values of `backup` to disk. If pickling or writing fails, they stay in memory."""
        values = self._load_values(backup)
        large = {name: v for name, v in values.items() if estimate_size(v) > _MIN_SPILL_BYTES}
        snapshot_ids = {id(original) for original, _ in backup.snapshots}
        current = find_parts(self._variables.get(name) for name in large)
        shared = {
            key: current[key] for key in current.keys() & find_parts(large.values()).keys() - snapshot_ids
        }
        path = backup.directory.create_path()
        try:
            with path.open("wb") as file:
                file.writelines(
                    NamespacePickler(self._variables, {key: str(key) for key in shared}).serialize(large)
                )
        except Exception as error:
            _logger.info("Keeping an undo backup in memory: writing it raised %s", type(error).__name__)
            path.unlink(missing_ok=True)
        else:
            small = {name: value for name, value in values.items() if name not in large}
            backup.spill_path, backup.values, backup.spill_references = path, small, shared
            small_parts = find_parts(small.values())
            backup.snapshots = [pair for pair in backup.snapshots if id(pair[0]) in small_parts]
            backup.disk_bytes += path.stat().st_size
        backup.memory_bytes = 0

    def _load_values(self, backup: _Backup) -> dict[str, Any]:
        values = restore_snapshots(backup.values, backup.snapshots)
        if backup.spill_path is None:
            return values
        try:
            blob = Blob(backup.spill_path.read_bytes())
            return values | dict(
                deserialize(blob, self._variables, lambda key: backup.spill_references[int(key)])
            )
        except Exception as error:
            raise WorkspaceError(f"The backup could not be loaded ({error}). Nothing was undone.") from None


@contextlib.contextmanager
def _translate_os_errors(outcome: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkspaceError(f"A file could not be written: {error.strerror or error}. {outcome}.") from None


def _make_relative(root: Path, files: Mapping[Path, StagedFile]) -> dict[str, StagedFile]:
    relative = {path.relative_to(root).as_posix(): file for path, file in files.items()}
    return {name: replace(file, path=name) for name, file in relative.items()}


def _describe_restore(key: Key, writes: list[Write], values: Mapping[str, Any]) -> Change:
    current, restored = writes[-1].after, writes[0].before
    change = Change("file", writes[0].name, "replaced", before=current, after=restored)
    if not (current and restored):
        change.action = "created" if restored else "deleted"
    if isinstance(key, str):
        change.target = "variable"
        change.summary = "" if values[key] is UNDEFINED else describe_value(values[key])
    return change
