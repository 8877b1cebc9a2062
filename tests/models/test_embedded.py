"""Tests the embedded model's worker process. `pytest -m local_model` also loads the real model."""

import asyncio
import subprocess
import sys
import time
from contextlib import aclosing
from importlib.util import find_spec

import psutil
import pytest

from jupyter_opendatasci.config import OpenDataSciConfig, get_cache_directory
from jupyter_opendatasci.errors import ConfigError, ContextOverflowError, ModelError
from jupyter_opendatasci.models import LOCAL_MODEL, Request, create_model
from jupyter_opendatasci.models.local import engine
from jupyter_opendatasci.models.local.weights import get_quantised_directory
from tests.models.helpers import collect_events, get_event_contents, get_reply, tool_message, user_message
from tests.models.tiny_model import write_tiny_model
from tests.support.requirements import require

SYSTEM = "You are a data analyst. Answer by calling run_python, then give the result in a sentence."
QUESTION = user_message("df is a pandas DataFrame with the columns age and fare. What is the mean fare?")


def create_local_model(name=None):
    return create_model(OpenDataSciConfig(provider="local", model=name))


def find_workers():
    workers = []
    for child in psutil.Process().children():
        if child.status() != psutil.STATUS_ZOMBIE and "local.worker" in " ".join(child.cmdline()):
            workers.append(child)
    return workers


def wait_for_exit(process, timeout):
    deadline = time.monotonic() + timeout
    try:
        while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True
    except psutil.NoSuchProcess:
        return True


def test_invalid_model_name_is_rejected():
    with pytest.raises(ConfigError, match="neither a directory nor a hub name"):
        create_local_model("claude-sonnet-5-6")


async def test_missing_extra_error_names_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    with pytest.raises(ModelError, match=r"pip install 'jupyter-opendatasci\[local\]'"):
        await get_reply(create_local_model(str(tmp_path)))


async def test_directory_without_weights_raises_and_leaves_no_worker(tmp_path):
    require(find_spec("mistralrs"), "the extra `local` is not installed")
    with pytest.raises(ModelError, match=r"has no config\.json"):
        await get_reply(create_local_model(str(tmp_path)))
    assert not find_workers()


@pytest.fixture
async def tiny_model(tmp_path, monkeypatch):
    require(find_spec("mistralrs"), "the extra `local` is not installed")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")
    model = create_local_model(write_tiny_model(tmp_path / "tiny"))
    yield model
    await model.aclose()
    assert not find_workers()


async def stream_first_tokens(model):
    events = []
    async with aclosing(model.stream(Request("", (), [user_message()]))) as stream:
        async for event in stream:
            events.append(event)
            if len(get_event_contents(events, "token")) == 3:
                break
    return events


def get_statuses(events):
    return [status.split()[0] for status in get_event_contents(events, "status")]


async def test_weights_are_quantised_once_and_dead_worker_is_restarted(tiny_model):
    first = await stream_first_tokens(tiny_model)
    assert get_statuses(first)[:2] == ["Preparing", "Loading"] and not get_event_contents(first, "notice")
    assert get_event_contents(await stream_first_tokens(tiny_model), "token") == get_event_contents(
        first, "token"
    )
    with pytest.raises(ContextOverflowError):
        await get_reply(tiny_model, user_message("word " * 2000))
    for worker in find_workers():
        worker.kill()
        assert wait_for_exit(worker, 5)
    restarted = await stream_first_tokens(tiny_model)
    assert "Loading" in get_statuses(restarted) and "Preparing" not in get_statuses(restarted)
    assert get_event_contents(restarted, "token") == get_event_contents(first, "token")


async def test_worker_is_restarted_after_exceeding_memory_limit(tiny_model, monkeypatch):
    monkeypatch.setattr(engine, "MAX_RSS_GROWTH_BYTES", 20 * 2**20)
    short_model, worker_pids = (
        create_model(OpenDataSciConfig(provider="local", model=tiny_model.name, max_tokens=2)),
        [],
    )
    while len(set(worker_pids)) < 2:
        assert len(worker_pids) < 40
        with pytest.raises(ModelError, match="length limit"):
            await get_reply(short_model, user_message(f"{len(worker_pids)} " + "word " * 500))
        [worker] = find_workers()
        worker_pids.append(worker.pid)
    await short_model.aclose()
    assert worker_pids[0] == worker_pids[1]


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache directory by XDG_CACHE_HOME")
async def test_model_runs_when_quantised_weights_cannot_be_stored(tiny_model, tmp_path):
    (tmp_path / "cache").write_text("A file at the path of the cache directory.")
    assert "could not be stored" in get_event_contents(await stream_first_tokens(tiny_model), "notice")[0]


BUSY_WORKER = """
import ctypes, os, sys
from jupyter_opendatasci.models.local.watchdog import start_watchdog
start_watchdog(int(sys.argv[1]), idle_timeout=float(sys.argv[2]))
print(flush=True)
ctypes.PyDLL(None).sleep(60)  # Holds the GIL, as the engine does while it loads.
"""


@pytest.mark.skipif(sys.platform == "win32", reason="calls the C library's sleep")
@pytest.mark.parametrize("cause", ["host killed", "no progress"])
def test_watchdog_kills_worker_that_holds_the_gil(cause):
    with subprocess.Popen(["sleep", "60"]) as host:
        command = [
            sys.executable,
            "-c",
            BUSY_WORKER,
            str(host.pid),
            "inf" if cause == "host killed" else "0.5",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
            worker.stdout.readline()
            if cause == "host killed":
                host.kill()
            assert worker.wait(30) == -9
        host.kill()


@pytest.mark.local_model
@pytest.mark.timeout(1800)
class TestRealModel:
    @pytest.fixture(scope="class")
    @classmethod
    def model(cls):
        model = create_local_model()
        asyncio.run(get_reply(model, user_message("Say hi."), tools=()))
        yield model
        asyncio.run(model.aclose())

    async def test_model_calls_tool_and_reuses_prompt_cache(self, model):
        events = await collect_events(model, QUESTION, system=SYSTEM)
        reply = events[-1].message
        code = reply.tool_calls[0].arguments["code"]
        assert "fare" in code and "mean" in code
        assert len(get_event_contents(events, "tool_input")) > 3
        assert "tool_call" not in "".join(get_event_contents(events, "token"))
        answer = await get_reply(model, QUESTION, reply, tool_message(reply, "32.2"), system=SYSTEM)
        assert "32.2" in answer.content and not answer.tool_calls
        assert answer.usage.cache_read_tokens >= reply.input_tokens
        assert (answer.cost, answer.thinking_content, model.small) == (0, "", True)

    async def test_callers_share_one_worker_without_sockets_and_get_same_reply(self, model):
        other = create_local_model()
        replies = await asyncio.gather(
            *(get_reply(caller, user_message("Name a colour."), tools=()) for caller in (model, other))
        )
        await other.aclose()
        assert replies[0].content == replies[1].content != ""
        (worker,) = find_workers()
        assert not worker.net_connections()

    async def test_oversized_prompt_raises_context_overflow(self, model):
        with pytest.raises(ContextOverflowError):
            await get_reply(model, user_message("word " * 20_000))

    @pytest.mark.parametrize("prompt", ["Count from 1 to 500.", "Sum this up: " + "word " * 3000], ids=len)
    async def test_cancellation_frees_cpu_during_generation_and_prompt_processing(self, model, prompt):
        stream = model.stream(Request("", (), [user_message(prompt)]))
        async for event in stream:
            if event.type == "token" or (len(prompt) > 100 and "reading" in event.content):
                break
        await asyncio.sleep(0.5)
        await stream.aclose()
        await asyncio.sleep(2)
        assert all(worker.cpu_percent(1) < 5 for worker in find_workers())
        events = await collect_events(model, user_message("Say hi."), tools=())
        assert events[-1].message.content
        assert not any("Preparing" in status for status in get_event_contents(events, "status"))

    async def test_quantised_weights_are_stored_in_cache_directory(self, model):
        directory = get_quantised_directory(LOCAL_MODEL.name)
        assert directory.is_relative_to(get_cache_directory()) and any(directory.glob("*.uqff"))
        assert not directory.with_suffix(".partial").exists()

    def test_worker_exits_when_host_is_killed(self, model):
        script = (
            "import asyncio\n"
            "from tests.models.test_embedded import create_local_model, get_reply\n"
            "asyncio.run(get_reply(create_local_model()))"
        )
        with subprocess.Popen([sys.executable, "-c", script]) as host:
            while len(descendants := psutil.Process(host.pid).children(recursive=True)) < 2:
                assert host.poll() is None
                time.sleep(0.1)
            time.sleep(2)
            host.kill()
        assert all(wait_for_exit(process, 5) for process in descendants)
