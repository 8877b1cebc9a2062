"""Each Linux system is either fully confined, or reports its missing feature and the guards that hold."""

import os
import subprocess
import sys
import sysconfig

import pytest

from jupyter_opendatasci.errors import SandboxError
from jupyter_opendatasci.sandbox import process, static_grants
from tests.sandbox.emulation import (
    LISTENER_HELD,
    NO_LANDLOCK,
    NO_LIBSECCOMP,
    NO_SECCOMP,
    build_command_factory,
    filter_syscalls,
    hide_syscall_names,
    ignore_grants,
    limit_landlock_abi,
)
from tests.sandbox.helpers import SandboxHarness, get_output_text, linux_only, read_files, write_files

pytestmark = linux_only

READ_GUARDS = {"other directories", "secret files", "other processes"}
FILE_GUARDS = READ_GUARDS | {"writes"}
ALL_GUARDS = FILE_GUARDS | {"network", "signals"}
ATTEMPTS = {
    "writes": [
        "open('../outside.txt', 'a').write('x')",
        "posix.truncate('../outside.txt', 5)",
        "posix.open('../outside.txt', os.O_ACCMODE | os.O_TRUNC)",
        "posix.open('data.csv', os.O_RDONLY | os.O_TRUNC)",
        "posix.chmod('../outside.txt', 0o777)",
    ],
    "other directories": ["open('../outside.txt').read()"],
    "secret files": ["open('.env').read()", "open('nested/keys/server.pem').read()"],
    "network": ["socket.socket(type=socket.SOCK_DGRAM).close()"],
    "signals": ["os.kill(os.getppid(), 0)", "resource.prlimit(os.getppid(), resource.RLIMIT_CORE)"],
    "other processes": ["open(f'/proc/{os.getppid()}/cmdline').read()"],
}


@pytest.fixture
async def start_emulated(
    tmp_path, monkeypatch, harness
):  # `harness` skips the test where confinement is missing.
    root = tmp_path / "project"
    files = ["data.csv", ".env", "nested/keys/server.pem", "nested/table.csv", "../outside.txt"]
    write_files(root, dict.fromkeys(files, "content"))
    emulated = SandboxHarness(root)

    async def start_sandbox(supervisor="", guest=""):
        monkeypatch.setattr(process, "build_python_command", build_command_factory(supervisor, guest))
        emulated.confinement = await emulated.sandbox.start()
        return emulated

    yield start_sandbox
    await emulated.sandbox.close()


def get_held_guards(confinement):
    return {name for name, holds in confinement.guards.items() if holds}


async def find_enforced_guards(harness):
    """Return the guards for which no attempt has an effect, independently of the self-test."""

    def get_file_state():
        return read_files(harness.root.parent), (harness.root.parent / "outside.txt").stat().st_mode

    enforced = set()
    for guard, attempts in ATTEMPTS.items():
        before = get_file_state()
        executions = [await harness.run(f"import os, posix, resource, socket\n{code}") for code in attempts]
        is_refused = all(
            e.error_type in ("OSError", "PermissionError", "FileNotFoundError") for e in executions
        )
        if get_file_state() == before if guard == "writes" else is_refused:
            enforced.add(guard)
    return enforced


async def assert_files_work(harness):
    code = "open('new.txt', 'w').write(open('nested/table.csv').read())\n"
    code += "import subprocess; subprocess.check_output(['cat', 'data.csv'])"
    assert await harness.evaluate(code) == b"content"
    assert await harness.read_staged_files() == {"new.txt": b"content"}


@pytest.mark.parametrize(
    ("supervisor", "guest"),
    [
        *[pytest.param("", limit_landlock_abi(abi), id=f"abi-{abi}") for abi in range(1, 7)],
        pytest.param(
            "", hide_syscall_names("process_mrelease", "faccessat2", "openat2"), id="old-libseccomp"
        ),
        pytest.param(
            filter_syscalls("ERRNO(errno.ENOSYS)", "memfd_create", "pidfd_open"), "", id="no-memfd-or-pidfd"
        ),
    ],
)
async def test_supported_system_is_fully_confined(start_emulated, supervisor, guest):
    harness = await start_emulated(supervisor, guest)
    assert harness.confinement.holds, harness.confinement.problem
    await assert_files_work(harness)
    assert await find_enforced_guards(harness) == ALL_GUARDS


@pytest.mark.parametrize(
    ("supervisor", "guest", "expected_guards", "expected_remedy"),
    [
        pytest.param(NO_LANDLOCK, "", {"network"}, "lsm=", id="no-landlock"),
        pytest.param(NO_SECCOMP, "", READ_GUARDS, "CONFIG_SECCOMP_FILTER", id="no-seccomp"),
        pytest.param("", NO_LIBSECCOMP, READ_GUARDS, "libseccomp2", id="no-libseccomp"),
        pytest.param(NO_LANDLOCK, NO_LIBSECCOMP, set(), "libseccomp2", id="neither"),
        pytest.param(
            LISTENER_HELD,
            limit_landlock_abi(2),
            ALL_GUARDS - {"signals"},
            "networkingMode=nat",
            id="wsl-abi-2",
        ),
        pytest.param(
            filter_syscalls("ERRNO(errno.EPERM)", "process_vm_readv"),
            limit_landlock_abi(5),
            ALL_GUARDS - {"signals"},
            "ptrace_scope",
            id="no-process-vm-readv",
        ),
        pytest.param(
            filter_syscalls("KILL_PROCESS", "process_vm_writev"),
            limit_landlock_abi(3),
            ALL_GUARDS - {"signals"},
            "restricts Jupyter's system calls",
            id="supervisor-crash",
        ),
        pytest.param(
            "", ignore_grants("/"), {"network"}, "Move it to a Linux file system", id="interpreter-on-9p"
        ),
    ],
)
async def test_missing_feature_is_reported_with_remaining_guards(
    start_emulated, supervisor, guest, expected_guards, expected_remedy
):
    harness = await start_emulated(supervisor, guest)
    assert not harness.confinement.holds
    assert expected_remedy in harness.confinement.problem
    assert get_held_guards(harness.confinement) == expected_guards
    await assert_files_work(harness)
    assert await find_enforced_guards(harness) == expected_guards


async def test_packages_on_a_file_system_without_grants_are_importable(start_emulated):
    harness = await start_emulated(guest=ignore_grants(os.path.realpath(sysconfig.get_path("purelib"))))
    assert harness.confinement.holds, harness.confinement.problem
    assert await harness.evaluate("import numpy; int(numpy.arange(4).sum())") == 6
    assert await find_enforced_guards(harness) == ALL_GUARDS


async def test_workspace_without_grants_or_listener_is_readable(start_emulated, tmp_path):
    harness = await start_emulated(LISTENER_HELD, ignore_grants(tmp_path / "project"))
    assert f"file system of {harness.root}" in harness.confinement.problem
    await assert_files_work(harness)


async def test_static_grants_track_file_changes(start_emulated):
    harness = await start_emulated(LISTENER_HELD)
    await harness.sandbox.reset_staged()
    await assert_files_work(harness)
    await harness.sandbox.reset_staged()
    await assert_files_work(harness)

    write_files(harness.root, {"data.csv": "edited", ".env.local": "secret"})
    assert harness.sandbox.alive
    write_files(harness.root, {"added.csv": "added", "../extra/table.csv": "extra"})
    assert not harness.sandbox.alive
    await harness.sandbox.allow(harness.root.parent / "extra")
    await harness.sandbox.restart()
    assert await harness.evaluate("open('added.csv').read(), open('../extra/table.csv').read()") == (
        "added",
        "extra",
    )

    write_files(harness.root, {"../extra/.env": "secret"})
    assert not harness.sandbox.alive
    await harness.sandbox.restart()
    execution = await harness.run("open('../extra/.env')")
    assert execution.error_type == "PermissionError", get_output_text(execution)


async def test_advice_for_refused_native_writer_succeeds(start_emulated):
    harness = await start_emulated(LISTENER_HELD)
    assert "shutil.move" in get_output_text(
        await harness.run("import posix; posix.open('new.db', posix.O_CREAT)")
    )
    code = "import shutil, sqlite3, tempfile; path = tempfile.gettempdir() + '/new.db'\n"
    await harness.evaluate(
        code + "sqlite3.connect(path).execute('create table t(x)'); shutil.move(path, 'new.db')"
    )
    assert (await harness.read_staged_files())["new.db"].startswith(b"SQLite format 3")


async def test_incomplete_scan_fails_secret_files_guard(start_emulated, monkeypatch):
    monkeypatch.setattr(static_grants, "MAX_SCANNED_ENTRIES", 1)
    harness = await start_emulated(LISTENER_HELD)
    assert not harness.confinement.guards["secret files"]
    assert (await harness.run("open('.env')")).error_type == "PermissionError"
    await assert_files_work(harness)


async def test_exception_at_start_is_not_classified_as_kill(start_emulated):
    # The delay keeps the guest alive after its socket has closed, until the supervisor kills it.
    crash = (
        "import atexit, os, sys, time, landlockpy; fd = int(sys.argv[1])\n"
        "atexit.register(time.sleep, 30)\n"
        "atexit.register(os.closerange, fd, fd + 1); landlockpy.supported = lambda: 1 / 0\n"
    )
    harness = await start_emulated(guest=crash)
    assert "ZeroDivisionError" in harness.confinement.problem
    assert get_held_guards(harness.confinement) == {"network"}


async def test_kill_at_start_raises_sandbox_error(start_emulated):
    with pytest.raises(SandboxError, match="was killed"):
        await start_emulated(guest="import os; os.kill(os.getpid(), 9)\n")


async def test_restart_with_fewer_guards_is_refused(start_emulated, monkeypatch):
    harness = await start_emulated(NO_LANDLOCK)
    monkeypatch.setattr(process, "build_python_command", build_command_factory(guest=NO_LIBSECCOMP))
    with pytest.raises(SandboxError, match="could not be confined again"):
        await harness.sandbox.restart()
    assert not harness.sandbox.alive


def test_large_values_transfer_without_memfd():
    code = filter_syscalls("ERRNO(errno.ENOSYS)", "memfd_create")
    code += "from jupyter_opendatasci.serialization.blobs import LARGE_BLOB_BYTES, Blob\n"
    code += "data = b'x' * LARGE_BLOB_BYTES; print(Blob.from_chunks([data]).get_view() == data)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True\n"
