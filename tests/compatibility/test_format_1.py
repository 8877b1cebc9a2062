"""What release 0.1.0 stored must open and replay whole.

Commit f7b0ae3 wrote the files in `format_1/` and `format_1_files/` on Python 3.11, against scripted replies.
Never regenerate them.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from opendatasci import LocalContextStore, LocalSessionManager, OpenDataSciConfig, SqlSaver, create_agent
from tests.agent.helpers import SupportAgent
from tests.support.fake_server import text_reply

FIXTURES = Path(__file__).parent / "format_1"
SIGNING_SECRET = b"public test signing secret 12345"
FINAL_OUTPUT = "150.0 ['ran'] {'east': 90.0, 'north': 20.0, 'south': 40.0} 3 3.0\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Return a project directory with the stored state, with the fixtures' signing secret installed."""
    directory = shutil.copytree(FIXTURES, tmp_path / "project")
    (directory / "state").rename(directory / ".opendatasci")
    (tmp_path / "data" / "opendatasci").mkdir(parents=True)
    (tmp_path / "data" / "opendatasci" / "signing.secret").write_bytes(SIGNING_SECRET)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return directory


@pytest.fixture
def database_url(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "threads.db")) as connection:
        connection.executescript((FIXTURES / "threads.sql").read_text())
    return f"sqlite:///{tmp_path / 'threads.db'}"


def get_prompts(notebook):
    return [turn["prompt"] for turn in notebook.metadata.opendatasci.turns]


def get_output_text(cells):
    outputs = [output for cell in cells for output in cell.outputs]
    return "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)


def run_headless(path):
    result = subprocess.run(
        [sys.executable, "-m", "opendatasci", "run", path], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return nbformat.read(path, 4)


def test_signed_approvals_in_metadata_replay_without_a_model_or_a_question(project):
    path = project / "metadata_records.ipynb"
    stored = nbformat.read(path, 4)
    expected_prompts = get_prompts(stored)
    stored.cells = [cell for cell in stored.cells if cell.source != "%agent compact"]
    nbformat.write(stored, path)

    replayed = run_headless(path)

    assert replayed.cells[-1].outputs[0].text == FINAL_OUTPUT
    assert get_output_text(replayed.cells).count("no model call") == 5
    assert "out of date" not in get_output_text(replayed.cells)
    assert get_prompts(replayed) == expected_prompts
    assert (project / "report.py").read_text() == "print(1)"


def test_records_in_outputs_replay_and_move_to_the_metadata(project):
    replayed = run_headless(project / "output_records.ipynb")

    assert replayed.cells[-1].outputs[0].text == "160.0\n"
    assert "out of date" not in get_output_text(replayed.cells)
    assert get_prompts(replayed) == ["Fill the missing prices", "Write a function that doubles"]


def test_failed_steps_and_databases_replay_as_recorded(project, tmp_path):
    path = shutil.copytree(FIXTURES.with_name("format_1_files"), tmp_path / "files") / "file_records.ipynb"

    for _ in range(2):  # The second run starts from the files and records that the first one wrote.
        replayed = run_headless(path)

        assert replayed.cells[-1].outputs[0].text == "kept [(1,)] [(1,), (2,)] [(3,), (1,)] [1, 2] True\n"
        assert get_output_text(replayed.cells).count("no model call") == 7
        assert "out of date" not in get_output_text(replayed.cells)


async def test_a_stored_session_resumes_at_its_approval(project, database_url, server):
    async with create_agent(project, checkpointer=SqlSaver(database_url), session_id="monday") as agent:
        events = [event async for event in agent.astream("Apply")]
        assert (events[-1].type, events[-1].content) == ("response", "Cleaned the file.")
        assert server.requests == []
        server.queue_replies(text_reply("Yes."))
        assert [event async for event in agent.astream("Is it clean?")][-1].content == "Yes."

    assert len((project / "sales.csv").read_text().splitlines()) == 4
    request_text = json.dumps(server.requests[-1])
    assert "SUMMARY: the user named the currency." in request_text
    assert "Clean the file" in request_text


def test_a_stored_conversation_keeps_its_messages_and_its_question(project, database_url, server):
    agent = SupportAgent(database_url=database_url).with_conversation("d8d7176b-a480-40e5-8839-e7b1258ac7ac")
    agent.refunded = []
    conversation = agent.conversation
    assert (conversation.metadata, conversation.cost) == ({"customer": 7}, pytest.approx(0.00084))
    assert "Order 7 has shipped." in [message.content for message in conversation.messages]
    assert conversation.question.text == "Refund order 7?"

    server.queue_replies(text_reply("It is refunded."))

    assert agent.handle("Yes").text == "It is refunded."
    assert agent.refunded == [7]


def test_sessions_notes_and_plans_are_read(project):
    thread_id = LocalSessionManager(project, "monday").get_current_thread()
    store = LocalContextStore(project)

    assert str(thread_id) == "c3852ce1-2c79-4fb1-b037-50b9970e981b"
    assert store.notes() == "- Prices are in euros."
    assert store.plan("monday") == "PLAN: overwrite sales.csv without the incomplete row."


def test_the_config_file_is_read(tmp_path, monkeypatch):
    (tmp_path / "opendatasci").mkdir()
    shutil.copy(FIXTURES / "config.toml", tmp_path / "opendatasci")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    config = OpenDataSciConfig()

    assert (config.provider, config.model, config.base_url) == (
        "openai",
        "local-model",
        "http://127.0.0.1:8000/v1",
    )
    assert (config.max_cost, config.read_paths, config.privacy) == (0.5, ("data",), "schema")
    assert config.mcp_servers == {"docs": {"command": "docs-server", "args": ["--stdio"]}}


# Last in the module: async tests cannot run while the module-scoped browser is open.
@pytest.mark.browser
def test_a_paused_chat_turn_resumes_in_the_sidebar(project, lab):
    shutil.copytree(project, lab.directory, dirs_exist_ok=True)
    notebook = lab.open_in_new_page(f"{lab.directory.name}/metadata_records.ipynb")
    notebook.evaluate(f"__import__('os').environ.update(XDG_DATA_HOME={os.environ['XDG_DATA_HOME']!r})")
    notebook.run(0)
    lab.model.responder = lambda _: text_reply("The east is shown.")

    expect(notebook.show_sidebar()).to_contain_text("A median is the middle value.")
    notebook.sidebar.get_by_role("button", name="Chart").click()

    expect(notebook.sidebar).to_contain_text("The east is shown.")
    expect(notebook.sidebar).to_contain_text("subset")
    assert notebook.evaluate("subset.price.tolist()") == "[45.0]"
