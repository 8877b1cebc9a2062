"""Copies staged files out of the sandbox and describes the changes that applying them would make."""

import os
import re
import shutil
import stat
import tempfile
import uuid
import weakref
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..errors import WorkspaceError
from ..formatting import format_bytes
from ..messages import Change
from ..sandbox.read_policy import is_hidden
from ..sandbox.staged_file import StagedFile
from .file_transaction import Entries, build_abort_error, list_ancestors, read_mode, resolve_entries
from .files import fingerprint_file, fingerprint_names

_DATA_PATTERN = re.compile(
    r".+\.(?:(?:csv|tsv|json|jsonl|ndjson|geojson|txt)(?:\.(?:gz|bz2|xz|zst))?"
    r"|parquet|feather|arrow|orc|avro|xlsx|ods|npy|npz|dta|nc|log|png|jpe?g|gif|webp|tiff?|bmp)"
)
# These have data extensions, but tools read them as configuration or instructions.
_CONFIG_PATTERN = re.compile(
    r"(?:.*(?:requirements?|constraints).*|cmakelists|cmakecache|conanfile|apt|runtime|entry_points|robots|llms"
    r"|agents?|claude|gemini|skill)\.txt"
    r"|(?:.*(?:config|settings|manifest|[-_.]lock|mcp).*|.*rc|package|composer|kernel|tasks|launch|deno|bower|app|vercel"
    r"|renovate|devcontainer|overrides|extensions|turbo|nx|project|biome|firebase|cdk|host|hooks|opencode)\.json"
)
_PACKAGE_PATTERN = re.compile(r"requirements|node_modules|site-packages|__pycache__|.*\.(?:dist|egg)-info")
# A Parquet dataset's writer names each part by a new UUID, under optional `key=value` partition directories.
_DATASET_PART_PATTERN = re.compile(
    r"(?P<dataset>.+?)/(?:[^/]+=[^/]*/)*[^/]*[0-9a-f]{8}(?:-?[0-9a-f]{4}){4}[0-9a-f]{8}[^/]*\.parquet"
)


class PrivateDirectory:
    """A temporary directory with owner-only access, created on first use and removed with this object."""

    def __init__(self) -> None:
        self._path: Path | None = None

    def create_path(self) -> Path:
        if self._path is None:
            self._path = Path(tempfile.mkdtemp(prefix="opendatasci-kept-"))
            weakref.finalize(self, _remove_directory, self._path, os.getpid())
        return self._path / uuid.uuid4().hex


def _remove_directory(path: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A child that the user's code forked must not remove it.
        shutil.rmtree(path, ignore_errors=True)


class FileSnapshot:
    """Copies of staged files in a directory that generated code cannot modify."""

    def __init__(self, staged: Sequence[StagedFile] = ()) -> None:
        self._directory = PrivateDirectory()
        try:
            self.files = [replace(f, content=f.content and self._copy_file(f.content)) for f in staged]
        except OSError as error:
            raise WorkspaceError(f"A file that the code wrote is unreadable: {error.strerror}.") from None

    def _copy_file(self, content: Path) -> Path:
        copy = self._directory.create_path()
        with open(os.open(content, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as source:
            if not stat.S_ISREG(os.fstat(source.fileno()).st_mode):
                raise OSError(0, "it is not a regular file")
            with copy.open("wb") as target:
                shutil.copyfileobj(source, target, 1 << 20)
        return copy


def is_data_file(name: str) -> bool:
    """Return whether `name` is a data or image file, which no tool executes or reads as configuration."""
    *directories, file = PurePosixPath(name.lower()).parts
    if any(map(is_hidden, (*directories, file))) or any(map(_PACKAGE_PATTERN.fullmatch, directories)):
        return False
    return name.isprintable() and bool(_DATA_PATTERN.fullmatch(file)) and not _CONFIG_PATTERN.fullmatch(file)


def plan_file_changes(
    root: Path, snapshot: FileSnapshot, masked: Collection[str] = ()
) -> tuple[list[Change], dict[str, StagedFile]]:
    """Return the changes to display and the entries that apply them. Raise if any cannot be applied.

    Paths in `masked` were hidden from the code. They remain unless it wrote them, removed their parent
    or wrote their Parquet dataset again.
    """
    # A renamed directory is applied entry by entry, so only files need their source.
    staged = {file.path: replace(file, source=None) if file.is_directory else file for file in snapshot.files}
    retained = {name for name in masked if name in staged and staged[name].is_deletion}
    retained -= _find_superseded_parts(staged, retained)
    removed = {name for name, file in staged.items() if not file.is_directory and name not in retained}
    staged = {
        name: file
        for name, file in staged.items()
        if not (name in retained and removed.isdisjoint(list_ancestors(name)))
    }
    resolved = resolve_entries(root, staged)
    children = defaultdict(list)
    for name in resolved:
        children[name.rpartition("/")[0]].append(name)
    new_directories = {
        n for n, e in resolved.items() if e.is_directory and (n in masked or not read_mode(root, n))
    }
    changes, entries = [], {}
    for name, entry in resolved.items():
        _check_entry(root, entry, resolved)
        if change := _describe_change(root, entry, {child: resolved[child] for child in children[name]}):
            entries[name] = entry
            change.new_directory = min(new_directories.intersection(list_ancestors(name)), default="")
            # A new directory with entries needs no change of its own: their paths imply it.
            if change.action != "created" or all(resolved[child].is_deletion for child in children[name]):
                changes.append(change)
    return changes, entries


def _find_superseded_parts(staged: Entries, masked: Collection[str]) -> set[str]:
    """Return the `masked` parts of the datasets that `staged` writes. Keeping them would duplicate rows."""
    datasets = {name: match["dataset"] for name in staged if (match := _DATASET_PART_PATTERN.fullmatch(name))}
    written = {dataset for name, dataset in datasets.items() if staged[name].content}
    return {name for name in masked if datasets.get(name) in written}


def _check_entry(root: Path, entry: StagedFile, entries: Entries) -> None:
    """Raise if staging could not have produced `entry` from the current workspace."""
    name, source = entry.path, entry.source
    if stat.S_ISLNK(read_mode(root, name)) and not has_hidden_part(name):
        raise build_abort_error(f"{name} has become a link")
    if source and (source not in entries or (has_hidden_part(source) and not has_hidden_part(name))):
        raise build_abort_error(f"{source} cannot be renamed to {name}")


def has_hidden_part(name: str) -> bool:
    """Return whether any component of the relative path `name` is hidden from generated code."""
    return any(map(is_hidden, name.split("/")))


def _describe_change(root: Path, entry: StagedFile, children: Entries) -> Change | None:
    """Return the change that `entry` makes, or None if its path already has that state."""
    name, path = entry.path, root / entry.path
    old_mode = read_mode(root, name)
    if entry.source == name or (entry.is_deletion and not old_mode):
        return None
    content = root / entry.source if entry.source else entry.content
    new_mode = read_mode(root, entry.source) if entry.source else entry.mode
    before = fingerprint_file(path) if old_mode else ""
    after = fingerprint_file(content) if content else ""
    if entry.is_directory:
        names = set(os.listdir(path)) if stat.S_ISDIR(old_mode) else set()
        names -= {os.path.basename(child) for child in children}
        names |= {os.path.basename(child) for child, file in children.items() if not file.is_deletion}
        after = fingerprint_names(names)
    states = [_describe_entry(path)] if old_mode else []
    states += ["directory"] if entry.is_directory else [_describe_entry(content)] if content else []
    details = [" → ".join(dict.fromkeys(states) if entry.is_directory else states)]
    is_same_type = stat.S_ISDIR(old_mode) if entry.is_directory else bool(content) and stat.S_ISREG(old_mode)
    if is_same_type and new_mode is not None and (new_mode ^ old_mode) & 0o777:
        details.append(f"mode {old_mode & 0o777:04o} → {new_mode & 0o777:04o}")
    elif is_same_type and not entry.source and (entry.is_directory or before == after):
        return None
    if entry.source:
        details.append(f"renamed from {entry.source}")
    is_data = is_data_file(f"{name}/data.csv") if entry.is_directory else not content or is_data_file(name)
    needs_approval = bool(old_mode or entry.source) or not is_data
    change = Change("file", name, "created", "; ".join(details), before, after, needs_approval, not is_data)
    if old_mode:
        change.action = "deleted" if entry.is_deletion else "replaced"
    return change


def _describe_entry(path: Path) -> str:
    kind = "link" if path.is_symlink() else "directory" if path.is_dir() else ""
    return kind or format_bytes(path.stat().st_size)
