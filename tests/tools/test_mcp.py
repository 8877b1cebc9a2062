import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import pytest_asyncio

from jupyter_opendatasci.errors import ConfigError
from jupyter_opendatasci.tools.base import ToolError
from jupyter_opendatasci.tools.context import Paused
from jupyter_opendatasci.tools.mcp import McpServers
from jupyter_opendatasci.turn_setup import TurnOptions
from tests.tools.helpers import call_tool, create_context

pytestmark = pytest.mark.asyncio(loop_scope="module")
SERVER_SCRIPT = str(Path(__file__).parents[1] / "support" / "mcp_server.py")
STDIO_SERVER = {"command": sys.executable, "args": [SERVER_SCRIPT], "env": {"REGION": "north"}}
TRUST_OPTIONS = TurnOptions(trust=True)


async def get_tools_by_name(servers):
    return {tool.name.partition("__")[2]: tool for tool in await servers.list_tools()}


async def get_server_info(tools):
    return json.loads((await call_tool(tools["about"], {}, create_context(TRUST_OPTIONS))).text)


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, SERVER_SCRIPT, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            process.kill()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tools(url):
    servers = McpServers({"warehouse": {"url": url, "headers": {"X-Team": "growth"}}})
    yield await get_tools_by_name(servers)
    await servers.aclose()


async def test_call_waits_for_approval_and_shows_its_exact_arguments(tools):
    before = await get_server_info(tools)
    with pytest.raises(Paused) as pause:
        await call_tool(tools["add"], {"a": 2, "b": 3})
    question = pause.value.question
    assert (question.kind, question.choices) == ("tool", ["Allow", "Always allow this tool", "Deny"])
    assert json.loads(question.code) == {"a": 2, "b": 3}
    assert (await call_tool(tools["add"], {"a": 2, "b": 3}, answer="Deny")).is_error
    assert (await get_server_info(tools))["calls"] == before["calls"]


async def test_allow_covers_one_call(tools):
    context = create_context()
    for _ in range(2):
        assert (await call_tool(tools["add"], {"a": 2, "b": 3}, context, answer="Allow")).text == "5"


async def test_trust_persists_per_tool_and_server_definition(tools, url):
    await call_tool(tools["add"], {"a": 1, "b": 1}, answer="Always allow this tool")
    await call_tool(tools["team"], {}, answer="Deny")
    for team, answer in [("growth", None), ("finance", "Allow")]:
        servers = McpServers({"warehouse": {"url": url, "headers": {"X-Team": team}}})
        assert (
            await call_tool((await get_tools_by_name(servers))["add"], {"a": 1, "b": 2}, answer=answer)
        ).text == "3"
        await servers.aclose()


async def test_trust_flag_does_not_cover_an_unsigned_turn(tools):
    context = create_context(TRUST_OPTIONS)
    context.turn.is_unsigned = True
    assert (await call_tool(tools["team"], {}, context, answer="Allow")).text == "growth"


async def test_invalid_images_are_omitted_and_tool_names_are_sanitized(tools):
    (draw,) = (tool for name, tool in tools.items() if name.startswith("charts_draw"))
    result = await call_tool(draw, {}, create_context(TRUST_OPTIONS))
    assert (len(result.images), result.text) == (1, "[image left out]")


async def test_schema_privacy_shows_the_result_only_to_the_user(tools):
    result = await call_tool(
        tools["add"], {"a": 4000, "b": 321}, create_context(TRUST_OPTIONS, privacy="schema")
    )
    assert "4321" not in result.text
    assert result.outputs[0].text == "4321"


async def test_invalid_arguments_and_timeouts_are_reported_to_the_model(tools):
    assert (await call_tool(tools["add"], {"a": "many"}, create_context(TRUST_OPTIONS))).is_error
    with pytest.raises(ToolError, match=r"no answer within 0\.1 s"):
        await call_tool(tools["stall"], {}, create_context(TRUST_OPTIONS, timeout=0.1))
    assert (await call_tool(tools["add"], {"a": 1, "b": 1}, create_context(TRUST_OPTIONS))).text == "2"


async def test_stdio_server_is_isolated_restarted_after_a_crash_and_stopped(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-for-tests")
    servers = McpServers({"warehouse": STDIO_SERVER})
    tools = await get_tools_by_name(servers)
    first = await get_server_info(tools)
    assert "REGION" in first["environment"]
    assert "ANTHROPIC_API_KEY" not in first["environment"]
    assert first["cwd"] != os.getcwd()
    with pytest.raises(ToolError, match="gave no result"):
        await call_tool(tools["crash"], {}, create_context(TRUST_OPTIONS))
    second = await get_server_info(tools)
    assert second["pid"] != first["pid"]
    stalled = asyncio.create_task(call_tool(tools["stall"], {}, create_context(TRUST_OPTIONS)))
    await get_server_info(tools)
    stalled.cancel()
    await servers.aclose()
    assert not psutil.pid_exists(second["pid"])


async def test_each_failing_server_reports_one_error_and_others_still_work(url, tmp_path):
    sleep_args = ["-c", 'echo $$ > "$0"; exec sleep 600', str(tmp_path / "pid")]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failing_servers = {
            "missing": ({"command": str(tmp_path / "nothing")}, "No such file"),
            "dying": ({"command": sys.executable, "args": ["-c", "exit('no licence')"]}, "no licence"),
            "silent": (
                {"command": "sh", "args": sleep_args, "connect_timeout": 1},
                "within 1 s",
            ),
            "refusing": ({"url": f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"}, "connection"),
            "lost": ({"url": f"{url}/elsewhere"}, "Not Found"),
        }
        servers = McpServers(
            {name: entry for name, (entry, _) in failing_servers.items()} | {"good": {"url": url}}
        )
        assert {tool.name.partition("__")[0] for tool in await servers.list_tools()} == {"good"}
        await servers.aclose()
    for name, (_, reason) in failing_servers.items():
        (error,) = (error for error in servers.errors if repr(name) in error)
        assert reason in error
        assert "\n" not in error
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("entry", [{}, {"command": "a", "url": "b"}, {"comand": "a"}, {"command": ["a"]}])
async def test_malformed_entry_error_names_its_server(entry):
    with pytest.raises(ConfigError, match="'warehouse'"):
        McpServers({"warehouse": entry})
