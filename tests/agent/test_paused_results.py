"""An answer in a later request applies the values and files that its question showed."""

import pytest

from jupyter_opendatasci.config import get_cache_directory
from jupyter_opendatasci.values.fingerprint import compute_fingerprint
from jupyter_opendatasci.workspace.files import fingerprint_file
from opendatasci import Agent, Conversational, LocalWorkspace
from tests.support.fake_server import python_reply

STEP = """
import datetime, pathlib
updated = datetime.datetime.now() + datetime.timedelta(days)
log = {'rows': rows, 'at': updated}
pathlib.Path('report.md').write_text(str(updated))
"""


class Analyst(Conversational, Agent):
    pass


@pytest.fixture
def paused(server, tmp_path, tmp_path_factory, monkeypatch):
    """Return an agent whose conversation is paused on the question about `STEP`, and that question."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    server.queue_replies(python_reply(STEP), "Stored.")
    agent = Analyst(LocalWorkspace(tmp_path, {"updated": None, "days": 1, "rows": [1]}))
    result = agent.handle("Store the time")
    return agent.with_conversation(result.conversation_id), result.question.question


def list_saved_results():
    return list(get_cache_directory().glob("paused/*"))


def test_apply_gives_the_approved_time_and_file(paused, tmp_path):
    agent, question = paused
    variables = agent.workspace.variables
    assert agent.handle("Apply").question is None
    assert {change.name: change.after for change in question.changes} == {
        "updated": compute_fingerprint(variables["updated"]),
        "log": compute_fingerprint(variables["log"]),
        "report.md": fingerprint_file(tmp_path / "report.md"),
    }
    assert variables["log"]["rows"] is variables["rows"]
    assert list_saved_results() == []


def test_changed_input_asks_again_and_deletion_removes_the_results(paused):
    agent, question = paused
    agent.workspace.variables["days"] = 2
    assert agent.handle("Apply").question.question.key != question.key
    assert (agent.workspace.variables["updated"], len(list_saved_results())) == (None, 1)
    agent.delete_conversation()
    assert list_saved_results() == []
