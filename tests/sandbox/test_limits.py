"""Cancellation, crashes, resource limits and cleanup."""

import asyncio
import gc
import mmap
import os
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

from jupyter_opendatasci.errors import SandboxError
from jupyter_opendatasci.sandbox.base import SandboxDiedError
from jupyter_opendatasci.sandbox.memfd import create_memfd, seal_memfd
from tests.sandbox.helpers import SandboxHarness, get_output_text, linux_only, write_files
from tests.support.polling import wait_until_async

START_DETACHED_CHILD = (
    "import subprocess; child = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
)
LIST_PROCESS_IDS = START_DETACHED_CHILD + "import os; [os.getppid(), os.getpid(), child.pid]"


def filter_running(pids):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in pids if is_running(pid)]


@pytest.fixture
def temp_directory(tmp_path, monkeypatch):
    directory = tmp_path / "tmp"
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.mark.parametrize(
    ("code", "survives"),
    [("while True: pass", True), ("!sleep 600", True), ("sum(range(10**15))", False)],
    ids=["python", "child", "native"],
)
async def test_cancellation_stops_running_code(harness, code, survives):
    step = asyncio.create_task(harness.run(f"retained = 1; print('running')\n{code}"))
    await wait_until_async(lambda: harness.live_outputs)
    await asyncio.sleep(0.1)
    stopped_at = time.monotonic()
    step.cancel()
    with pytest.raises(asyncio.CancelledError):
        await step
    assert time.monotonic() - stopped_at < 2
    assert harness.sandbox.alive == survives
    if survives:
        assert await harness.evaluate("retained") == 1


async def test_timeout_reports_line_and_kills_processes(harness):
    _, *pids = await harness.evaluate(LIST_PROCESS_IDS)
    execution = await harness.run("import time; print('started')\ntime.sleep(600)", timeout=0.5)
    assert (execution.status, execution.error_line, harness.sandbox.alive) == ("timeout", 2, False)
    assert get_output_text(execution).startswith("started\n")
    assert "time limit of 0.5 s" in get_output_text(execution)
    assert filter_running(pids) == []


async def test_crash_preserves_earlier_output(harness):
    execution = await harness.run("import ctypes; print('before'); ctypes.string_at(0)")
    assert (execution.status, harness.sandbox.alive) == ("crashed", False)
    assert get_output_text(execution).startswith("before\nThe sandbox's process crashed: Segmentation fault")
    assert (await harness.run("1")).status == "crashed"
    with pytest.raises(SandboxDiedError):
        await harness.sandbox.call("os:getcwd", None, timeout=5)


async def test_staged_files_survive_killed_supervisor(harness):
    supervisor, guest = await harness.evaluate("open('a', 'w').write('a'); os.getppid(), os.getpid()")
    psutil.Process(supervisor).kill()
    await wait_until_async(lambda: not harness.sandbox.alive)
    await harness.sandbox.restart()
    assert (await harness.evaluate("open('a').read()"), filter_running([supervisor, guest])) == ("a", [])


@linux_only
@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("data = []\nfor _ in range(100): data.append(b'x' * 10**7)", "MemoryLimit"),
        ("os.fork(); os.fork(); data = b'x' * 10**8", "MemoryLimit"),
        ("import mmap; m = mmap.mmap(-1, 10**9)\nfor _ in range(100): m.write(b'x' * 10**7)", "MemoryLimit"),
        (
            "import ctypes\nfd = ctypes.CDLL(None).memfd_create(b'm', 0)\n"
            "for _ in range(100): os.write(fd, b'x' * 10**7)",
            "MemoryLimit",
        ),
        ("f = open('big', 'wb')\nfor _ in range(500): f.write(b'x' * 10**6)", "DiskLimit"),
        (
            "import tempfile; f = tempfile.TemporaryFile()\nfor _ in range(500): f.write(b'x' * 10**6)",
            "DiskLimit",
        ),
        ("os.system('for i in $(seq %d); do sleep 60 & done' % (300 + 4 * os.cpu_count()))", "ProcessLimit"),
        ("while True: print('again\\n' * 1000)", "OutputLimit"),
    ],
)
async def test_exceeded_limit_kills_guest_and_is_reported(start_harness, code, limit):
    before = set(psutil.Process().children(recursive=True))
    harness = await start_harness(memory=300, disk=20)
    execution = await harness.run(f"import os, time\n{code}\ntime.sleep(30)")
    assert (execution.status, execution.error_type) == ("crashed", limit)
    assert "The code was stopped because" in execution.outputs[-1].text
    assert len(set(psutil.Process().children(recursive=True)) - before) == 1  # The supervisor.


@linux_only
async def test_mapped_inputs_and_address_space_do_not_count_as_memory(start_harness):
    harness = await start_harness(memory=150)
    mapper = """
import mmap
from jupyter_opendatasci.sandbox.base import Reply
def load(shell, value, fds):
    shell.user_ns["data"] = mmap.mmap(fds[0], 0, mmap.MAP_PRIVATE)
    return Reply(None)
"""
    write_files(harness.root, {"mapper.py": mapper})
    with open(create_memfd("input"), "wb") as file:
        os.posix_fallocate(file.fileno(), 0, 200 << 20)
        seal_memfd(file.fileno())
        await harness.sandbox.call("mapper:load", None, [file.fileno()], timeout=30)
    code = f"import mmap, time; region = mmap.mmap(-1, 10**9); total = sum(data[::{mmap.PAGESIZE}])\n"
    assert await harness.evaluate(code + "time.sleep(0.3); total") == 0


@linux_only
async def test_close_leaks_no_process_descriptor_or_file(start_harness, temp_directory):
    descriptors = psutil.Process().num_fds()
    harness = await start_harness()
    pids = await harness.evaluate(LIST_PROCESS_IDS)
    await harness.sandbox.restart()
    pids += await harness.evaluate(
        f"import os, tempfile; os.mkdir(tempfile.mkdtemp() + '/dir', 0); open('a', 'w')\n{LIST_PROCESS_IDS}"
    )
    step = asyncio.create_task(harness.run("print('running')\nwhile True: pass"))
    await wait_until_async(lambda: harness.live_outputs)
    await harness.sandbox.close()
    assert (await step).status == "error"
    assert (filter_running(pids), list(temp_directory.iterdir())) == ([], [])
    assert psutil.Process().num_fds() <= descriptors
    with pytest.raises(SandboxError, match="closed"):
        await harness.run("1")


async def test_garbage_collection_closes_sandbox(tmp_path, temp_directory):
    await SandboxHarness(tmp_path).start()
    gc.collect()
    await wait_until_async(lambda: not list(temp_directory.iterdir()))


@linux_only
async def test_killed_host_is_cleaned_up_while_its_child_holds_pipes(tmp_path, temp_directory):
    script = f"""
import asyncio, os, pathlib, sys
from jupyter_opendatasci.sandbox.base import SandboxSpec
from jupyter_opendatasci.sandbox.local import LocalSandboxFactory
sandbox = LocalSandboxFactory().create(SandboxSpec(pathlib.Path.cwd(), (), (), None, 100))
process_ids = asyncio.run(sandbox.execute({LIST_PROCESS_IDS!r}, 60, id)).outputs[0].text
if os.fork():
    print(process_ids, flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as host:
        pids = eval(host.stdout.readline())
        assert filter_running(pids) == pids
        host.kill()
        await wait_until_async(lambda: not filter_running(pids))
        assert list(temp_directory.iterdir()) == []


async def test_missing_working_directory_raises_sandbox_error(tmp_path):
    harness = SandboxHarness(tmp_path / "missing")
    with pytest.raises(SandboxError, match="does not exist"):
        await harness.sandbox.start()
    await harness.sandbox.close()
