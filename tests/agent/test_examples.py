"""Runs the examples of docs/library.md verbatim, and the library under Django and in a notebook."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import django
import pytest
from django.conf import settings
from django.db import connection, transaction
from django.test import Client, override_settings
from django.urls import path
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from opendatasci import Conversational, TurnError, tool
from tests.agent.helpers import SupportAgent, create_user_messages, get_request_text, is_summary_request
from tests.support.fake_server import Reply, text_reply, tool_reply
from tests.support.kernel_client import Kernel

LIBRARY_DOCS_PATH = Path(__file__).parents[2] / "docs/library.md"


def run_example(heading, **global_variables):
    code = re.search(rf"# {heading}\n.*?```python\n(.*?)```", LIBRARY_DOCS_PATH.read_text(), re.S)[1]
    names = {"__name__": __name__, **global_variables}
    exec(code, names)
    return names


@pytest.fixture(scope="module")
def django_settings():
    settings.configure(
        SECRET_KEY="for-tests",
        ALLOWED_HOSTS=["testserver"],
        MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
        SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        LOGGING_CONFIG=None,
        TIME_ZONE=None,
    )
    django.setup()


@pytest.fixture(scope="module")
def shared_kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("notebook")) as kernel:
        yield kernel


@pytest.fixture
def kernel(shared_kernel, server):
    shared_kernel.run(f"import os; os.environ.update({server.env!r})")
    return shared_kernel


async def test_agent_example_prints_the_answer(server, tmp_path, monkeypatch, capsys):
    (tmp_path / "sales.csv").write_text("region,units\nnorth,3\n")
    monkeypatch.chdir(tmp_path)
    server.queue_replies(
        tool_reply("ask_user", question="By what?", choices=["Units", "Value"]), "The north."
    )
    await run_example("Agent", input=lambda prompt: "Units")["main"]()
    assert capsys.readouterr().out == "The north."


async def test_base_agent_example_calls_its_tool(server, capsys):
    server.queue_replies(tool_reply("status", order=7), "On its way.")
    await run_example("BaseAgent")["main"]()
    assert "shipped" in get_request_text(server.requests[-1])
    assert capsys.readouterr().out == "On its way.\n"


async def test_tracing_example_emits_child_spans(server):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("shop")
    wrapper = run_example("Tracing with OpenTelemetry")["traced"](tracer)
    server.queue_replies(tool_reply("find_order", order=7), "On its way.", Reply(fault=400))
    with tracer.start_as_current_span("request"):
        result = await SupportAgent().invoke(create_user_messages("Where is it?"), stream_wrapper=wrapper)
        with pytest.raises(TurnError):
            SupportAgent().handle("Again", stream_wrapper=wrapper)
    step, turn, failed, request = exporter.get_finished_spans()
    assert (result.text, step.name, step.parent) == ("On its way.", "execute_tool find_order", turn.context)
    assert turn.attributes["gen_ai.usage.output_tokens"] == result.usage.output_tokens
    assert (turn.parent, failed.parent) == (request.context, request.context)
    assert (turn.status.is_ok, failed.status.is_ok) == (True, False)


def test_django_example_keeps_one_conversation_per_session(server, django_settings):
    class Urls:
        urlpatterns = (path("chat", run_example("Conversational")["chat"]),)

    def run_session(name):
        client = Client()
        client.post("/chat", {"message": f"My name is {name}."})
        return client.post("/chat", {"message": "What is my name?"}).json()

    names = ["Alice", "Bo", "Cy"]
    server.responder = lambda body: text_reply(
        " ".join(re.findall(r"My name is (\w+)", get_request_text(body)))
    )
    with override_settings(ROOT_URLCONF=Urls), ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run_session, names)) == [{"reply": name, "choices": []} for name in names]
        assert Client().post("/chat", {"message": " "}).status_code == 400


def test_tool_runs_in_the_django_transaction(server, django_settings):
    class CountingAgent(Conversational):
        @tool
        def count_orders(self) -> int:
            return connection.cursor().execute("SELECT count(*) FROM orders").fetchone()[0]

    server.queue_replies(tool_reply("count_orders"), "One.")
    with transaction.atomic():
        connection.cursor().execute("CREATE TABLE orders AS SELECT 1")
        assert CountingAgent().handle("How many?").steps[0].tool_results[0].content == "1"


def test_handle_supports_top_level_await_and_interrupt_in_a_notebook(server, kernel):
    server.queue_replies("Hello Ann.", text_reply("Slowly", gate=threading.Event()), "You are Ann.")
    kernel.run("import asyncio, opendatasci\nbot = opendatasci.Conversational()\nbot.start_conversation()")
    assert kernel.run("await asyncio.sleep(0)\nprint(bot.handle('I am Ann').text)").text == "Hello Ann.\n"
    cell = kernel.send("bot.handle('Take your time')")
    assert server.holding.wait(60)
    kernel.manager.interrupt_kernel()
    assert "KeyboardInterrupt" in kernel.collect_messages(cell).error
    assert kernel.evaluate("bot.handle('Who am I?').text") == "You are Ann."
    assert "I am Ann" in get_request_text(server.requests[-1])


def test_summarized_cells_replay_and_exclude_summaries_of_later_cells(server, kernel):
    def run_cell(word, flags=""):
        kernel.run(f"%%agent {flags}\nRemember fact-{word}", cell_id=word)
        last = [request for request in server.requests if not is_summary_request(request)][-1:]
        return re.findall(r"fact-(\w+)", get_request_text(last[0])) if last else None

    server.responder = lambda body: text_reply(
        " ".join(re.findall(r"fact-\w+", get_request_text(body))) if is_summary_request(body) else "Ok"
    )
    kernel.run("%load_ext opendatasci\n%agent config max_history=2")
    words = ["ant", "bee", "cat", "dog"]
    assert [run_cell(word) for word in words][-1] == words
    kernel.run("%agent compact")
    assert any(
        "Summary of" in get_request_text(request) and "dog" in get_request_text(request)
        for request in server.requests
    )
    server.requests.clear()
    assert [run_cell(word) for word in words] == [None] * 4
    assert server.requests == []
    assert run_cell("cat", "--fresh") == words[:3]
    kernel.run("%unload_ext opendatasci")
