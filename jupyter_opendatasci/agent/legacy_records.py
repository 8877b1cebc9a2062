"""Converts the database fingerprints in records of release 0.1.0 to current fingerprints.

That release hashed the bytes of a database and of each SQLite sidecar file. The current fingerprint covers
the committed content, so one cannot be computed from the other. A pair is known once a file with the
recorded bytes is found, or once a replay rebuilds the database. The record then stores the pair as an alias.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import structs

from ..messages import Change
from ..turns import Turn
from ..workspace.databases.access import SQLITE_SIDECAR_SUFFIXES, detect_format
from ..workspace.databases.legacy_fingerprints import append_log_fingerprint, compute_aliases
from ..workspace.files import FILE_KEY_PREFIX


async def upgrade_records(root: Path, record: Turn, other_turns: Sequence[Turn]) -> list[Turn]:
    """Return `record` and then `other_turns`, with every known fingerprint of its databases converted."""
    if not (record.is_legacy and (names := _get_file_names(record))):
        return [record, *other_turns]

    def upgrade_all() -> list[Turn]:
        # An alias in an unsigned record must not extend the approvals of a signed one.
        trusted = [turn for turn in other_turns if record.is_unsigned or not turn.is_unsigned]
        aliases = {old: new for turn in (*trusted, record) for old, new in turn.fingerprint_aliases.items()}
        aliases |= compute_aliases(root / name for name in names)
        return [
            _apply_aliases(_merge_sidecars(root, turn), aliases) if turn.is_legacy else turn
            for turn in (record, *other_turns)
        ]

    return await asyncio.to_thread(upgrade_all)


def find_rebuilt_aliases(root: Path, record: Turn, replayed: Turn) -> dict[str, str]:
    """Return the aliases of the databases that `replayed` wrote from the same inputs as `record`."""
    if not (record.is_legacy and record.applied and replayed.applied) or record.outdated or replayed.outdated:
        return {}
    converted = {"", *record.fingerprint_aliases.values()}
    recorded = {c.name: c.after for c in record.changes if c.target == "file" and c.after not in converted}
    files = (change for change in replayed.changes if change.target == "file" and change.name in recorded)
    return {recorded[c.name]: c.after for c in files if detect_format(root / c.name)}


def _get_file_names(turn: Turn) -> set[str]:
    reads = {key.removeprefix(FILE_KEY_PREFIX) for key in turn.reads if key.startswith(FILE_KEY_PREFIX)}
    return reads | {change.name for change in turn.changes if change.target == "file"}


def _find_sqlite_names(root: Path, names: set[str]) -> Iterable[str]:
    """Return the `names` that have a sidecar in `names`, unless they are now another kind of file."""
    candidates = (name for name in names if any(name + end in names for end in SQLITE_SIDECAR_SUFFIXES))
    return [name for name in candidates if not (root / name).exists() or detect_format(root / name)]


def _merge_sidecars(root: Path, turn: Turn) -> Turn:
    """Return `turn` without SQLite's sidecar files, and with each log in its database's fingerprints."""
    reads, changes = dict(turn.reads), {(change.target, change.name): change for change in turn.changes}
    for name in _find_sqlite_names(root, _get_file_names(turn)):
        key, log_change = FILE_KEY_PREFIX + name, changes.get(("file", f"{name}-wal"))
        log_before = log_change.before if log_change else reads.get(f"{key}-wal", "")
        log_after = log_change.after if log_change else log_before
        read_fingerprint = reads.get(key, "")
        unchanged = Change("file", name, "replaced", "", read_fingerprint, read_fingerprint, True)
        change = changes.get(("file", name), unchanged)
        before = append_log_fingerprint(change.before, log_before)
        after = append_log_fingerprint(change.after, log_after)
        if before != after:
            changes["file", name] = structs.replace(change, before=before, after=after)
        if key in reads:
            reads[key] = append_log_fingerprint(read_fingerprint, reads.get(f"{key}-wal", ""))
        for suffix in SQLITE_SIDECAR_SUFFIXES:
            reads.pop(key + suffix, None)
            changes.pop(("file", name + suffix), None)
    return structs.replace(turn, reads=reads, changes=list(changes.values()))


def _apply_aliases(turn: Turn, aliases: Mapping[str, str]) -> Turn:
    used = dict(turn.fingerprint_aliases)

    def convert_fingerprint(fingerprint: str) -> str:
        return used.setdefault(fingerprint, aliases[fingerprint]) if fingerprint in aliases else fingerprint

    reads = {key: convert_fingerprint(fingerprint) for key, fingerprint in turn.reads.items()}
    changes = [
        structs.replace(c, before=convert_fingerprint(c.before), after=convert_fingerprint(c.after))
        for c in turn.changes
    ]
    return structs.replace(turn, reads=reads, changes=changes, fingerprint_aliases=used)
