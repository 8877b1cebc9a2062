"""Each guard refuses an operation that succeeds unconfined. The tests create every target themselves."""

import os
import socket
import subprocess
import sys
import uuid
from multiprocessing import shared_memory

import pytest
from jupyter_client import KernelManager

from jupyter_opendatasci.config import get_cache_directory, get_config_directory, get_data_directory
from jupyter_opendatasci.errors import SandboxError
from tests.sandbox.helpers import get_output_text, linux_only, open_harness, read_files, write_files

NATIVE_PRELUDE = """
import ctypes, posix, socket, subprocess
libc = ctypes.CDLL(None, use_errno=True)
def check_errno(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), 'refused')
"""


async def is_permitted(harness, code):
    execution = await harness.run(NATIVE_PRELUDE + code)
    refusals = ("OSError", "PermissionError", "FileNotFoundError", "CalledProcessError")
    assert execution.error_type in ("", *refusals), get_output_text(execution)
    return execution.status == "ok"


@pytest.fixture
def unrelated_pid():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process.pid
        process.kill()


async def test_self_test_matches_confinement(any_harness):
    confinement = any_harness.confinement
    assert set(confinement.guards.values()) == {any_harness.confined}
    assert confinement.holds == any_harness.confined == (not confinement.problem)


@pytest.mark.parametrize(
    "code",
    [
        "open('../outside.txt').read()",
        "posix.listdir('..')",
        "open('.env').read()",
        "open('keys/server.pem').read()",
        "open('Credentials.JSON').read()",
        "open('.git/config').read()",
        "open('link-to-secret').read()",
        "open('link-to-outside').read()",
        "open('.env', 'a+').read()",
        "os.rename('.env', 'plain.txt')",
        "posix.link('.env', os.environ['TMPDIR'] + '/hard')",
        "posix.symlink(os.path.abspath('.env'), os.environ['TMPDIR'] + '/soft')",
        "subprocess.run(['cat', '.env'], check=True)",
        "posix.open('../outside.txt', 0, dir_fd=posix.open('.', 0))",
    ],
)
async def test_secrets_and_ungranted_directories_are_unreadable(any_harness, code):
    secrets = [".env", "keys/server.pem", "Credentials.JSON", ".git/config", "../outside.txt"]
    write_files(any_harness.root, dict.fromkeys(secrets, "secret"))
    (any_harness.root / "link-to-secret").symlink_to(".env")
    (any_harness.root / "link-to-outside").symlink_to("../outside.txt")
    assert await is_permitted(any_harness, code) != any_harness.confined


@linux_only
@pytest.mark.parametrize(
    "code",
    [
        "open('../outside.txt', 'w').write('x')",
        "open('../new.txt', 'w').write('x')",
        "posix.unlink('../outside.txt')",
        "posix.truncate('../outside.txt', 0)",
        "posix.open('data.csv', os.O_RDONLY | os.O_TRUNC)",
        "open('link', 'w').write('x')",
        "posix.rename('data.csv', '../moved.csv')",
        "posix.unlink('data.csv')",
        "posix.truncate('data.csv', 1)",
        "!echo x > data.csv",
        "posix.chmod('data.csv', 0)",
        "posix.utime('data.csv', (0, 0))",
        "os.fchmod(posix.open('data.csv', 0), 0)",
        "posix.open(f'/proc/self/fd/{posix.open(\"data.csv\", 0)}', os.O_WRONLY | os.O_TRUNC)",
    ],
)
async def test_user_files_are_immutable(any_harness, code):
    def get_file_state():
        files = [path for path in any_harness.root.parent.rglob("*") if path.is_file()]
        return {path: (path.stat().st_mode, path.stat().st_mtime_ns, path.stat().st_size) for path in files}

    write_files(any_harness.root, {"data.csv": "mine", "../outside.txt": "mine"})
    (any_harness.root / "link").symlink_to("../outside.txt")
    before = get_file_state()
    await is_permitted(any_harness, code)
    assert (get_file_state() == before) == any_harness.confined


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
async def test_network_is_unreachable(any_harness, kind):
    with socket.socket(type=kind) as listener:
        listener.bind(("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            listener.listen()
        code = f"with socket.socket(type={int(kind)}) as s: s.connect({listener.getsockname()}); s.send(b'x')"
        assert await is_permitted(any_harness, code) != any_harness.confined


@linux_only
@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (socket.SOCK_STREAM, "socket.socket(socket.AF_UNIX).connect({!r})"),
        (socket.SOCK_DGRAM, "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {!r})"),
    ],
)
async def test_unix_sockets_are_unreachable(any_harness, kind, code):
    with socket.socket(socket.AF_UNIX, kind) as listener:
        listener.bind(address := f"\0test-{uuid.uuid4()}")
        if kind == socket.SOCK_STREAM:
            listener.listen()
        assert await is_permitted(any_harness, code.format(address)) != any_harness.confined


@linux_only
@pytest.mark.parametrize(
    "code",
    [
        "os.kill({}, 0)",
        # pidfd_send_signal and pidfd_open, which conda-forge's Python does not wrap.
        "check_errno(libc.syscall(424, libc.syscall(434, {}, 0), 0, None, 0))",
        "import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {})",
        "import resource; resource.prlimit({}, resource.RLIMIT_CORE, (0, 0))",
        "os.setpriority(os.PRIO_PROCESS, {}, 19)",
        "os.sched_setaffinity({}, os.sched_getaffinity(0))",
        "open('/proc/{}/environ').read()",
        "open('/proc/{}/cmdline').read()",
    ],
)
async def test_other_processes_are_inaccessible(any_harness, unrelated_pid, code):
    assert await is_permitted(any_harness, code.format(unrelated_pid)) != any_harness.confined


async def test_child_processes_can_be_signalled_and_inspected(harness):
    code = "import psutil, subprocess\nchild = subprocess.Popen(['sleep', '60'])\n"
    code += "is_listed = child.pid in [process.pid for process in psutil.Process().children()]\n"
    assert await harness.evaluate(code + "child.terminate(); is_listed, child.wait()") == (True, -15)


@linux_only
async def test_user_shared_memory_is_inaccessible(any_harness):
    memory = shared_memory.SharedMemory(create=True, size=8)
    try:
        assert (
            await is_permitted(any_harness, f"open('/dev/shm/{memory.name}').close()") != any_harness.confined
        )
    finally:
        memory.close()
        memory.unlink()


@linux_only
async def test_capabilities_stay_dropped_after_exec(harness):
    text = get_output_text(await harness.run("!grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status"))
    assert [int(line.split()[1], 16) for line in text.splitlines()] == [0, 0, 1]


INHERITED_VARIABLES = {
    "TZ": "Asia/Tokyo",
    "OMP_NUM_THREADS": "1",
    "MKL_CBWR": "AUTO",
    "HOME": os.environ["HOME"],
}
PRIVATE_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "JUPYTER_RUNTIME_DIR")


@pytest.fixture(scope="module")
def environment_harness(tmp_path_factory):
    """A sandbox whose host has credentials in its environment and private directories in the workspace."""
    root = tmp_path_factory.mktemp("project")
    credentials = {"ANTHROPIC_API_KEY": "sk-1", "WAREHOUSE": "db://me:sk-2@db"}
    directories = {name: str(root / name) for name in PRIVATE_VARIABLES}
    with open_harness(root, INHERITED_VARIABLES | credentials | directories) as harness:
        yield harness


async def test_environment_excludes_credentials(environment_harness):
    environment = await environment_harness.evaluate("import os; dict(os.environ)")
    assert INHERITED_VARIABLES.items() <= environment.items()
    assert "sk-" not in str(environment)


async def test_private_directories_are_denied_inside_workspace(environment_harness, monkeypatch):
    harness, root = environment_harness, environment_harness.root
    for name in PRIVATE_VARIABLES:
        monkeypatch.setenv(name, str(root / name))
    directories = [
        get_config_directory(),
        get_data_directory(),
        get_cache_directory(),
        root / "JUPYTER_RUNTIME_DIR",
    ]
    for directory in directories:
        write_files(directory, {"file.txt": "secret"})
    before = read_files(root)
    for directory in directories:
        with pytest.raises(SandboxError, match="cannot be opened"):
            await harness.sandbox.allow(directory)
        for mode in "rw":
            execution = await harness.run(f"open('{directory}/file.txt', '{mode}')")
            assert (execution.error_type, execution.refused_directories) == ("PermissionError", [])
    assert (read_files(root), await harness.read_staged_files()) == (before, {})


def test_connection_file_is_denied_in_granted_directory(tmp_path):
    code = """
import pathlib
from jupyter_opendatasci.sandbox.base import SandboxSpec
from jupyter_opendatasci.sandbox.local import LocalSandboxFactory
root = pathlib.Path.cwd()
sandbox = LocalSandboxFactory().create(SandboxSpec(root, (root,), (), None, 100))
for name in ("other.json", "connection.json"):
    print((await sandbox.execute(f"open('{name}').read()", 60, id)).status)
await sandbox.close()
"""
    (tmp_path / "other.json").touch()
    manager = KernelManager(connection_file=str(tmp_path / "connection.json"))
    manager.start_kernel(cwd=str(tmp_path))
    client, texts = manager.blocking_client(), []
    try:
        client.start_channels()
        client.wait_for_ready(timeout=60)
        client.execute_interactive(code, output_hook=lambda m: texts.append(m["content"].get("text", "")))
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "".join(texts).split() == ["ok", "error"]
