import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from jupyter_opendatasci.errors import ThreadError
from jupyter_opendatasci.storage.sessions import LocalSessionManager

WRITER = """
import sys
from jupyter_opendatasci.storage.sessions import LocalSessionManager
for _ in range(20):
    for session in ("shared", sys.argv[2]):
        print(LocalSessionManager(sys.argv[1], session).create_thread())
"""


def test_session_file_has_documented_format(tmp_path):
    sessions = LocalSessionManager(tmp_path, "monday")
    with pytest.raises(LookupError):
        sessions.get_current_thread()
    first = sessions.get_or_create_thread()
    assert sessions.get_or_create_thread() == first
    second = LocalSessionManager(tmp_path, "monday").create_thread()
    assert sessions.get_current_thread() == second
    stored = json.loads((tmp_path / ".opendatasci/session.json").read_text())
    created, updated = stored["monday"]["created_at"], stored["monday"]["last_updated_at"]
    threads = [
        {"thread_id": str(first), "created_at": created},
        {"thread_id": str(second), "created_at": updated},
    ]
    assert stored == {"monday": {"created_at": created, "last_updated_at": updated, "threads": threads}}
    assert datetime.fromisoformat(created) < datetime.fromisoformat(updated)


def test_concurrent_processes_lose_no_thread(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path]
    writers = [subprocess.Popen([*command, name], stdout=subprocess.PIPE, text=True) for name in "abc"]
    created_ids = [thread for writer in writers for thread in writer.communicate()[0].split()]
    stored = json.loads((tmp_path / ".opendatasci/session.json").read_text())
    assert len(created_ids) == 120
    assert sorted(created_ids) == sorted(
        thread["thread_id"] for s in stored.values() for thread in s["threads"]
    )


def test_concurrent_callers_get_same_first_thread(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        thread_ids = pool.map(lambda _: LocalSessionManager(tmp_path, "a").get_or_create_thread(), range(8))
    assert len(set(thread_ids)) == 1


@pytest.mark.parametrize("content", ["{", "[]", '{"a": {"threads": 3}}', '{"b":' + "[" * 100_000], ids=len)
def test_corrupt_session_file_raises_and_is_unchanged(tmp_path, content):
    file = tmp_path / ".opendatasci/session.json"
    file.parent.mkdir()
    file.write_text(content)
    with pytest.raises(ThreadError, match="damaged"):
        LocalSessionManager(tmp_path, "a").create_thread()
    assert file.read_text() == content
