"""The status of a recorded turn's files in a kernel that has not run the turn."""

import contextlib
import sqlite3

import pytest
import xxhash

from jupyter_opendatasci.agent.legacy_records import upgrade_records
from jupyter_opendatasci.agent.reapplication import get_change_statuses
from jupyter_opendatasci.messages import Change
from jupyter_opendatasci.turns import Turn
from jupyter_opendatasci.workspace.files import fingerprint_file
from jupyter_opendatasci.workspace.local import LocalWorkspace


def hash_text(text):
    return xxhash.xxh3_128_hexdigest(text.encode())


def build_record(before, after, read=None):
    change = Change("file", "log.txt", "replaced", before=hash_text(before), after=hash_text(after))
    reads = {"file:log.txt": hash_text(read or before)}
    return Turn.new("Append", "cell", state="done", applied=True, changes=[change], reads=reads)


@pytest.mark.parametrize(
    ("content", "expected_status"),
    [("a", "absent"), ("first", "absent"), ("ab", "applied"), ("abc", "applied"), ("ab, mine", "edited")],
)
async def test_file_status_after_a_restart(tmp_path, content, expected_status):
    (tmp_path / "log.txt").write_text(content)
    record, later = build_record("a", "ab", read="first"), build_record("ab", "abc")
    later.created = "9999"

    (item,) = await get_change_statuses(LocalWorkspace(tmp_path, {}), record, [record, later], ())

    assert (item.status, item.is_input) == (expected_status, True)


async def test_a_legacy_fingerprint_is_converted_only_while_the_log_is_unchanged(tmp_path):
    path = tmp_path / "a.db"
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("pragma journal_mode=wal; create table t(x)")
        reads = {
            f"file:{file.name}": xxhash.xxh3_128_hexdigest(file.read_bytes()) for file in tmp_path.iterdir()
        }
        record = Turn.new("Count", "cell", reads=reads)
        record.semantics_version = 0
        (upgraded,) = await upgrade_records(tmp_path, record, [])
        assert upgraded.reads == {"file:a.db": fingerprint_file(path)}

        connection.executescript("insert into t values(1)")
        (outdated,) = await upgrade_records(tmp_path, record, [])
        assert outdated.reads["file:a.db"] != fingerprint_file(path)


@pytest.mark.parametrize(("is_unsigned", "expected_fingerprint"), [(False, "current"), (True, "legacy")])
async def test_a_signed_record_uses_only_signed_aliases(tmp_path, is_unsigned, expected_fingerprint):
    record = Turn.new("Count", "cell", reads={"file:a.db": "legacy"})
    record.semantics_version = 0
    other = Turn.new("Insert", "cell", fingerprint_aliases={"legacy": "current"}, is_unsigned=is_unsigned)

    upgraded, _ = await upgrade_records(tmp_path, record, [other])

    assert upgraded.reads == {"file:a.db": expected_fingerprint}
