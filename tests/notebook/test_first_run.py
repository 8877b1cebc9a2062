"""Model selection in a kernel without a configured model."""

import json
import tomllib

import pytest

from tests.support.fake_server import FakeServer, text_reply
from tests.support.kernel_client import Kernel


@pytest.fixture
def kernel(tmp_path):
    with Kernel(
        tmp_path, {"XDG_CONFIG_HOME": str(tmp_path / ".config"), "HOME": str(tmp_path)}
    ) as unconfigured:
        unconfigured.run("%load_ext opendatasci")
        yield unconfigured


def test_choices_are_listed_and_a_chosen_server_is_saved(kernel, tmp_path):
    error = kernel.run("%%agent\nHi", check=False).error
    assert all(part in error for part in ("ANTHROPIC_API_KEY", "base_url=", "provider=local", "GB of memory"))
    with FakeServer() as server:
        server.queue_replies(text_reply("Hello."))
        assert "Hello." in kernel.run("%%agent\nHi", answers=["2", f"{server.url}/v1", "llama"]).text
    saved = tomllib.loads((tmp_path / ".config/opendatasci/config.toml").read_text())
    assert saved == {"provider": "openai", "base_url": f"{server.url}/v1", "model": "llama"}


def test_api_key_is_read_as_a_password_and_never_stored(kernel, tmp_path):
    with FakeServer() as server:
        server.queue_replies(text_reply("Hello."))
        # A base URL counts as a configured model, so it is set only after the question opens.
        kernel.run(
            "import os\n"
            "from jupyter_opendatasci.notebook.magics import get_session\n"
            "get_session(get_ipython()).questions.changed.connect("
            f"lambda: os.environ.update(ANTHROPIC_BASE_URL={server.url!r}));"
        )
        cell = kernel.run("%%agent\nHi", answers=["1", "my-very-own-key"])
        assert "Hello." in cell.text and cell.prompts[-1]["password"]
    outputs = [cell.outputs, kernel.run("%agent config").outputs, kernel.run("%agent sent").outputs]
    assert "my-very-own-key" not in json.dumps(outputs, default=str)
    assert not list(tmp_path.rglob("config.toml"))
