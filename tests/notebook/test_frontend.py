"""The kernel side of the frontend channel, without a browser."""

import json
import random

import nbformat
import pytest

from jupyter_opendatasci.notebook.frontend.transport import PROTOCOL
from tests.storage.samples import create_notebook, create_turn, serialize_turns
from tests.support.fake_server import FakeServer, text_reply
from tests.support.kernel_client import Kernel

SETUP = """
%load_ext opendatasci
import time
from jupyter_opendatasci.notebook.frontend import comm_interceptor
from jupyter_opendatasci.notebook.magics import get_session
session = get_session(get_ipython())
"""
WAIT_FOR_MESSAGES = """
received = []
unregister = comm_interceptor.intercept_comm_data("ours", received.append)
print("listening", flush=True)
while not (received and received[-1].get("last")):
    time.sleep(0.01)
unregister()
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("kernel")


@pytest.fixture(scope="module")
def model():
    with FakeServer() as fake:
        yield fake


@pytest.fixture(scope="module")
def kernel(directory, model):
    with Kernel(directory, model.env) as started:
        started.run(SETUP)
        yield started


def send_comm_message(kernel, comm_id, data):
    message = kernel.client.session.msg("comm_msg", {"comm_id": comm_id, "data": data})
    kernel.client.shell_channel.send(message)
    return message


def test_only_signed_messages_of_registered_comms_are_intercepted(kernel):
    cell = kernel.collect_messages(
        kernel.send(WAIT_FOR_MESSAGES), until=lambda cell: "listening" in cell.text
    )
    kernel.send("order = ['first']")
    send_comm_message(kernel, "theirs", {"n": "another comm", "comm_id": "ours"})
    send_comm_message(kernel, "ours", {"method": "update"})
    kernel.client.shell_channel.send(send_comm_message(kernel, "ours", {"n": "sent twice"}))
    session = kernel.client.session
    key, session.key = session.key, b"wrong"
    send_comm_message(kernel, "ours", {"n": "badly signed"})
    session.key = key
    kernel.send("order.append('second')")
    send_comm_message(kernel, "ours", {"last": True})
    kernel.collect_messages(cell)
    assert kernel.evaluate("received, order") == "[{'n': 'sent twice'}, {'last': True}] ['first', 'second']"


def test_threads_load_from_the_saved_file_without_modifying_it(kernel, directory):
    def refresh_threads():
        kernel.run("session.executor.run_until_complete(session.threads.refresh())", answers=[])
        return kernel.evaluate("session.threads.list_names(), session.threads.error")

    path = directory / "saved.ipynb"
    kernel.run("session.settings.update(notebook='saved.ipynb')")
    assert "Check the `notebook` setting" in refresh_threads()
    for text in "[" * 100_000, "[]", "\xff":
        path.write_text(text, encoding="latin-1")
        assert "can be read" in refresh_threads()
    path.write_text(text := json.dumps(create_notebook({"c1": [serialize_turns(create_turn())]})))
    assert refresh_threads() == "['main'] "
    assert "Only the JupyterLab extension" in kernel.run("%agent strip", check=False).error
    assert path.read_text() == text
    nbformat.validate(nbformat.read(path, 4))


def test_malformed_frontend_messages_are_ignored(kernel, model):
    generator = random.Random(4)
    nested = json.loads("[" * 400 + "]" * 400)
    invalid_values = [
        None,
        True,
        -1,
        1.5,
        "",
        "x",
        "x" * 200_000,
        [],
        {},
        nested,
        {"type": "hello"},
        {"type": nested},
    ]
    message_types = ["hello", "disconnect", "reply", "open", "chat", "regenerate", "other", None]
    fields = ["notebook", "protocol", "id", "text", "more", "error", "view", "message", "cell"]
    valid_fields = {"notebook": "n", "protocol": PROTOCOL, "id": "x", "view": "x", "message": {}, "cell": "x"}
    for _ in range(300):
        invalid_fields = {
            field: generator.choice(invalid_values)
            for field in generator.sample(fields, generator.randint(1, 3))
        }
        message = valid_fields | {"type": generator.choice(message_types)} | invalid_fields
        send_comm_message(
            kernel, "opendatasci", message if generator.random() < 0.9 else generator.choice(invalid_values)
        )
    send_comm_message(kernel, "opendatasci", {"type": "disconnect"})
    model.queue_replies(text_reply("All is well."))
    assert "All is well." in kernel.run("%%agent\nHow are you?").text
