"""The `%%agent` magic, from prompt to answer."""

import json
import os
import re
import subprocess
import sys
import threading

import pytest

from tests.notebook.helpers import get_request_text, get_tool_result, get_tool_result_block
from tests.support.fake_server import Reply, parallel_reply, python_reply, text_reply, tool_reply


def test_answers_from_a_live_variable_in_two_model_calls(kernel, server):
    server.queue_replies(
        python_reply("df.price.mean()", "Let me look."), text_reply("The mean price is 26.25.")
    )
    cell = kernel.run("%%agent\nWhat is the mean price?")
    assert len(server.requests) == 2
    assert "'price'" in get_request_text(server, 0) or '\\"price\\"' in get_request_text(server, 0)
    assert "26.25" in get_tool_result(server)
    offsets = [
        cell.text.index(part) for part in ("Let me look.", "df.price.mean()", "The mean price", "1 step")
    ]
    assert offsets == sorted(offsets)
    assert "tokens · $" in cell.text and "claude-sonnet" in cell.text
    assert "<details><summary" in cell.html


def test_later_cell_continues_thread_and_sandbox_state(kernel, server):
    server.queue_replies(
        python_reply("_kept = 6 * 7"),
        text_reply("Noted."),
        python_reply("print(_kept)"),
        text_reply("It is 42."),
    )
    kernel.run("%%agent\nRemember my first question")
    kernel.run("%%agent\nAnd now?")
    assert (
        "Remember my first question" in get_request_text(server) and get_tool_result(server).strip() == "42"
    )
    assert get_request_text(server).count("<workspace>") == 1


def test_prompt_is_sent_without_variable_expansion(kernel, server):
    prompt = 'Use {df} and $df, {"a": [1]} and {1/0}\n  indented\n!ls %who?'
    server.queue_replies(text_reply("Fine."))
    kernel.run(f"%%agent\n{prompt}")
    assert json.dumps(prompt)[1:-1] in get_request_text(server)


def test_step_error_is_sent_to_the_model(kernel, server):
    failing_code = "import warnings\nprint('before')\nwarnings.warn('careful')\ndf['cost']"
    server.queue_replies(python_reply(failing_code), python_reply("df['price'].max()"), text_reply("45."))
    cell = kernel.run("%%agent\nHighest?")
    assert get_tool_result_block(server, 1)["is_error"]
    assert all(part in get_tool_result(server, 1) for part in ("before", "careful", "KeyError"))
    assert len(get_tool_result(server, 1)) < 1200 and "2 steps" in cell.text


def test_unknown_file_or_column_error_includes_a_hint(kernel, server):
    server.queue_replies(
        python_reply("df[' Price']"), python_reply("pd.read_csv('data.csv')"), text_reply("Sorry.")
    )
    kernel.run("%%agent\nMean?")
    assert "FileNotFoundError" in get_tool_result(server) and "already loaded in: df." in get_tool_result(
        server
    )
    assert "Did you mean df['price']?" in get_tool_result(server, 1)


def test_tables_and_plots_are_displayed_and_plots_are_sent(kernel, server):
    server.queue_replies(python_reply("display(df)\ndf.plot.bar();"), text_reply("Here."))
    cell = kernel.run("%%agent\nPlot it")
    assert '<table class="dataframe">' in cell.html and len(cell.images) == 1
    assert [block["type"] for block in get_tool_result_block(server)["content"]].count("image") == 1


def test_long_output_is_truncated_in_the_request(kernel, server):
    server.queue_replies(python_reply("for _i in range(200_000): print('line', _i)"), text_reply("Long."))
    kernel.run("%%agent\nPrint")
    assert len(get_tool_result(server)) < 13_000
    assert (
        "line 0\n" in get_tool_result(server)
        and "line 199999" in get_tool_result(server)
        and "left out" in get_tool_result(server)
    )


def test_reply_is_displayed_while_it_streams(kernel, server):
    gate = threading.Event()
    server.queue_replies(text_reply("First words and then a good many more of them, to the end.", gate=gate))
    cell = kernel.collect_messages(kernel.send("%%agent\nTalk"), until=lambda cell: "First" in cell.text)
    assert "to the end" not in cell.text and not cell.idle
    gate.set()
    assert "to the end" in kernel.collect_messages(cell).text


def test_running_step_displays_output_and_elapsed_time(kernel, server):
    server.queue_replies(
        python_reply("import time\nprint('epoch', 'one')\ntime.sleep(2)"), text_reply("Trained.")
    )
    cell = kernel.send("%%agent\nTrain")
    kernel.collect_messages(
        cell, until=lambda cell: "epoch one" in cell.text and re.search("running for [1-9]", cell.html)
    )
    assert len(server.requests) == 1
    assert "running for" not in kernel.collect_messages(cell).html


def test_html_from_model_and_data_is_escaped(kernel, server):
    markup = "<img src=x onerror=alert(1)>"
    code = f"from IPython.display import HTML\ndisplay(HTML({markup!r}))\n"
    code += f"odd = pd.DataFrame({{{markup!r}: [1]}})\nodd"
    server.queue_replies(python_reply(code), text_reply(f"{markup} ![a](http://localhost/a.png)"))
    html = kernel.run("%%agent\nShow").html
    assert "<img src" not in html and "&lt;img" in html


def test_secrets_are_redacted_from_requests_and_outputs(kernel, server):
    key = "sk-ant-api03-" + "a1B2" * 8
    kernel.run(f"url = 'postgresql://ana:hunter22@db/x'; notes = pd.Series(['see {key}'])")
    server.queue_replies(python_reply("print(notes[0])"), text_reply("Done."))
    cell = kernel.run(f"%%agent\nMy key is {key}")
    for secret in (key, "hunter22"):
        assert secret not in json.dumps(server.requests) + json.dumps(cell.outputs, default=str)


@pytest.mark.parametrize(
    ("setting", "reply", "expected"),
    [
        ("max_steps=2", python_reply("1"), "limit of 2 steps"),
        ("max_cost=1", python_reply("1", output_tokens=60_000), "$1 in cost"),
    ],
)
def test_error_names_the_exceeded_limit(kernel, server, setting, reply, expected):
    kernel.run(f"%agent config {setting}")
    server.responder = lambda body: reply
    cell = kernel.run("%%agent\nGo on for ever", check=False)
    assert expected in cell.error and len(server.requests) == 2


def test_a_failed_turn_fails_the_cell_and_applies_nothing(kernel, server):
    server.queue_replies(python_reply("made = 1"), Reply(fault=401), text_reply("Back."))
    cell = kernel.run("%%agent\nMake it", check=False)
    assert "TurnError" in cell.error and len(cell.reply["traceback"]) == 1
    assert kernel.evaluate("'made' in dir()") == "False"
    assert "Back." in kernel.run("%%agent\nAgain").text


def test_invalid_tool_calls_return_errors_to_the_model(kernel, server):
    server.queue_replies(
        tool_reply("run_python", source="1"), tool_reply("no_such_tool"), text_reply("Sorry.")
    )
    kernel.run("%%agent\nGo")
    assert "code: Field required" in get_tool_result(server, 1) and "run_python" in get_tool_result(server, 2)


def test_parallel_tool_calls_run_in_order(kernel, server):
    server.queue_replies(
        parallel_reply(python_reply("_a = 20"), python_reply("print(_a + 1)")), text_reply("21.")
    )
    kernel.run("%%agent\nGo")
    assert get_tool_result(server).strip() == "21"


def test_model_flag_applies_to_one_turn(kernel, server):
    server.queue_replies(text_reply("One.", thinking="hm"), text_reply("Two."))
    kernel.run("%%agent --model claude-opus-5-6\nA")
    kernel.run("%%agent\nB")
    assert [request["model"] for request in server.requests] == ["claude-opus-5-6", "claude-sonnet-5-6"]


def test_magic_runs_in_a_cell_with_top_level_await(kernel, server):
    server.queue_replies(text_reply("Fine."))
    cell = kernel.run(
        "import asyncio\nawait asyncio.sleep(0)\nget_ipython().run_cell_magic('agent', '', 'Hi')"
    )
    assert "Fine." in cell.text and kernel.evaluate("hasattr(asyncio, '_nest_patched')") == "False"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("%%agent --aply always\nQ", "--aply. Did you mean --apply?"),
        ("%%agent What is df?", "below the line"),
        ("%agent what is df?", "Questions go below"),
        ("%%agent what is this\nQ", "below the line"),
        ("%%agent --out 1x\nQ", "'1x' is not one"),
        ("%%agent\n  \n", "Write your question"),
        ("%agent what is the mean", "Questions go below"),
        ("%agent udno", "Did you mean undo"),
        ("%agent pull", "Use it as: pull NAME"),
        ("%agent cost now", "Use it as: cost"),
        ("%agent config timout=3", "Did you mean timeout"),
        ("%agent config api_key=abc", "Do not put api_key in a notebook"),
    ],
)
def test_invalid_usage_raises_a_specific_error(shared_kernel, source, expected):
    shared_kernel.run("%load_ext opendatasci")
    assert expected in shared_kernel.run(source, check=False).error
    shared_kernel.run("%unload_ext opendatasci")


def test_status_cost_sent_and_help_commands_report_state(kernel, server):
    server.queue_replies(text_reply("Hello."))
    kernel.run("%%agent\nA marker prompt")
    status = kernel.run("%agent status").text
    assert "confined by" in status and "FAILS" not in status and "claude-sonnet" in status
    assert "Thread main, 1 turn" in kernel.run("%agent cost").text
    output = kernel.run("%agent sent").text
    assert json.loads(output[output.index("{") : output.rindex("}") + 1]) == server.requests[-1]
    assert "`pull NAME`" in kernel.run("%agent").text


def test_magic_runs_in_terminal_ipython(server, tmp_path):
    fetch = tool_reply("run_in_kernel", code="fetched = 1", reason="r")
    server.queue_replies(fetch, python_reply("print(x * 2)\nx = 0"), text_reply("Twice x is 42."))
    script = (
        "x = 21; ip = get_ipython(); ip.run_line_magic('load_ext', 'opendatasci'); "
        "ip.run_cell_magic('agent', '', 'Double x'); print('x is now', x)"
    )
    command = [sys.executable, "-m", "IPython", "--simple-prompt", "-c", script]
    output = subprocess.run(
        command, input="1\n1\n", capture_output=True, text=True, cwd=tmp_path, env=os.environ
    ).stdout
    for part in ("│ print(x * 2)", "\n42\n", "Twice x is 42.", "1 = Apply", "2 steps", "x is now 0"):
        assert part in output
    assert "<" not in output and output.count("fetched = 1") == 1
