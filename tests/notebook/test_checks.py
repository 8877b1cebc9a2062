"""Answer checks, privacy, modes and workers through the cell magic."""

import json
import threading

from tests.notebook.helpers import get_request_text, get_tool_result
from tests.support.fake_server import Reply, python_reply, text_reply, tool_reply


def test_unbacked_number_triggers_one_revision(kernel, server):
    server.queue_replies(
        text_reply("The mean is 27.1."), python_reply("df.price.mean()"), text_reply("The mean is 26.25.")
    )
    cell = kernel.run("%%agent\nMean?")
    assert "27.1" in json.dumps(server.requests[1]["messages"][-1])
    assert "First draft" in cell.text and "Not backed" not in cell.text


def test_number_that_is_unbacked_after_revision_is_marked(kernel, server):
    server.queue_replies(
        python_reply("df.price.mean()"),
        text_reply("Mean 26.25, median 24.9."),
        text_reply("Mean 26.25, median 24.9."),
    )
    cell = kernel.run("%%agent\nMean and median?")
    assert "Not backed by any executed output: 24.9\n" in cell.text
    assert cell.html.count("wavy") == 1 and len(server.requests) == 3


def test_row_multiplying_merge_warns_the_model_and_the_user(kernel, server):
    server.queue_replies(python_reply("joined = df.merge(df, on='region')"), text_reply("Joined."))
    cell = kernel.run("%%agent\nJoin")
    assert "Data warning" in get_tool_result(server) and "Warning:" in cell.text
    assert kernel.evaluate("joined.equals(df.merge(df, on='region'))") == "True"


def test_with_schema_privacy_no_value_reaches_the_model(kernel, server, tmp_path):
    (tmp_path / "people.csv").write_text("who,pay\nZQXNAME,987654\nZQXOTHER,987655\n")
    kernel.run("staff = pd.read_csv('people.csv'); boss = staff.who[0]")
    server.queue_replies(python_reply("print(staff)"), text_reply("ZQXNAME earns 987654."))
    kernel.run("%%agent\nWho earns what?")
    kernel.run("%agent config privacy=schema")
    kernel.run("int(boss)", check=False)
    server.reset()
    server.queue_replies(
        python_reply("print(staff, boss); staff.plot.bar(x='who'); staff"),
        python_reply("raise ValueError(boss)"),
        python_reply(
            "wide = staff.set_index('who').T\nglobals()[boss] = 1\nopen(boss + '.csv', 'w').write('x')\nwide"
        ),
        tool_reply("profile_file", path="people.csv"),
        python_reply("wide.to_csv('wide.csv')"),
        tool_reply("profile_file", path="wide.csv"),
        tool_reply("run_in_kernel", code="print(boss); staff", reason="r"),
        text_reply("See above."),
        *[text_reply("Fine.")] * 4,
    )
    cell = kernel.run("%%agent --trust\nLook at @staff and @people.csv")
    for source in ("%%agent\nAnd @wide?", "%agent fix", "%agent compact", "%%agent\nAgain"):
        kernel.run(source)
    requests_text = json.dumps(server.requests)
    assert not server.unused and "ZQX" not in requests_text and "98765" not in requests_text
    assert '"image"' not in requests_text and "ValueError" in requests_text and "pay" in requests_text
    assert "ZQXNAME" in cell.text and cell.images


def test_plan_mode_changes_nothing_and_its_plan_persists(kernel, server):
    server.queue_replies(
        python_reply("df['price'] = 0; made = 1"),
        tool_reply("spawn_workers", tasks=["a"]),
        text_reply("1. Drop the east."),
        text_reply("1. Drop the west."),
        text_reply("Ok."),
    )
    cell = kernel.run("%%agent --plan\nClean up", answers=["the west instead", "Approve"])
    assert "not available in plan mode" in get_tool_result(
        server, 2
    ) and "the west instead" in get_request_text(server)
    assert (
        "nothing was changed" in cell.text
        and kernel.evaluate("df.price.sum(), 'made' in dir()") == "105.0 False"
    )
    kernel.run("%%agent\nGo ahead")
    assert "<plan>\\n1. Drop the west." in get_request_text(server)


def test_model_can_enter_plan_mode_and_continue_after_approval(kernel, server):
    server.queue_replies(
        tool_reply("set_mode", mode="plan"),
        python_reply("trial = 1"),
        text_reply("Make it."),
        python_reply("made = 2"),
        text_reply("Made."),
    )
    kernel.run("%%agent\nGo", answers=["Approve"], cell_id="a")
    assert kernel.evaluate("made, 'trial' in dir()") == "2 False"
    kernel.run("del made")
    assert "replayed" in kernel.run("%%agent\nGo", cell_id="a").text
    assert kernel.evaluate("made, 'trial' in dir()") == "2 False"


def test_self_review_runs_once(kernel, server):
    kernel.run("%agent config self_review=true")
    server.queue_replies(
        python_reply("1"),
        text_reply("Draft."),
        tool_reply("spawn_workers", tasks=["a"]),
        text_reply("Final."),
    )
    assert "Final." in kernel.run("%%agent\nGo").text
    assert "sceptical" in get_request_text(server, 2) and "not available in review mode" in get_tool_result(
        server
    )


def create_worker_responder(replies_by_task):
    def respond(body):
        task = next(task for task in replies_by_task if task in json.dumps(body["messages"][0]))
        return replies_by_task[task] if len(body["messages"]) == 1 else text_reply(f"Report on {task}")

    return respond


def test_workers_run_concurrently_return_variables_and_replay(kernel, server):
    barrier = threading.Barrier(3, timeout=30)
    tasks = {
        "task-low": python_reply("low = df.price.min() * factor"),
        "task-high": python_reply("high = df.price.max() * factor"),
        "task-bad": Reply(fault=401),
    }

    def respond(body):
        if "Fan out" in json.dumps(body["messages"][0]):
            return text_reply("Both are in.")
        if len(body["messages"]) == 1:
            barrier.wait()
        return create_worker_responder(tasks)(body)

    server.queue_replies(python_reply("factor = 2"), tool_reply("spawn_workers", tasks=list(tasks)))
    server.responder = respond
    cell = kernel.run("%%agent\nFan out", cell_id="a")
    assert kernel.evaluate("low, high") == "20.0 90.0"
    assert "Report on task-low" in get_tool_result(server) and "Worker 3 failed" in get_tool_result(server)
    assert "Worker 1 · done" in cell.text and "Worker 3 · failed" in cell.text
    request_count = len(server.requests)
    kernel.run("del low, high")
    replayed = kernel.run("%%agent\nFan out", cell_id="a")
    assert "Both are in." in replayed.text
    for text in (cell.text, replayed.text):
        _, low, _, bad = text.split("\nWorker ")
        assert "df.price.min()" in low and "Report on task-low" in low and "did not accept the key" in bad
    assert kernel.evaluate("low, high") == "20.0 90.0" and len(server.requests) == request_count


def test_the_cost_limit_covers_workers(kernel, server):
    server.queue_replies(tool_reply("spawn_workers", tasks=["one", "two"]))
    server.responder = lambda body: python_reply("1", output_tokens=60_000)
    assert "in cost" in kernel.run("%%agent\nFan out", check=False).error
    assert len(server.requests) <= 6


def test_interrupt_terminates_all_workers(kernel, server):
    child_count_code = "len(__import__('psutil').Process().children(recursive=True))"
    kernel.run("%agent status")
    initial_count = kernel.evaluate(child_count_code)
    server.queue_replies(tool_reply("spawn_workers", tasks=["one", "two"]))
    server.responder = lambda body: python_reply("while True: pass")
    cell = kernel.collect_messages(
        kernel.send("%%agent\nFan out"), until=lambda cell: cell.text.count("while True") == 2
    )
    kernel.manager.interrupt_kernel()
    assert (
        "KeyboardInterrupt" in kernel.collect_messages(cell).error
        and kernel.evaluate(child_count_code) == initial_count
    )
    assert cell.text.count("Stopped before it ended.") == 2


def test_system_prompt_and_tools_are_under_10_kb(kernel, server):
    server.queue_replies(text_reply("Hi."))
    kernel.run("%%agent\nHi")
    assert len(json.dumps([server.requests[0]["system"], server.requests[0]["tools"]])) < 10_000


def test_data_warning_is_displayed_before_approval(kernel, server):
    server.queue_replies(
        python_reply("df['region'] = pd.to_numeric(df.region, errors='coerce')"), text_reply("Converted.")
    )
    cell = kernel.collect_messages(
        kernel.send("%%agent\nConvert", stdin=True), until=lambda cell: cell.prompts
    )
    kernel.collect_messages(cell, until=lambda cell: "Apply the changes" in cell.text)
    question_html = cell.html
    kernel.client.input("Keep mine")
    kernel.collect_messages(cell)
    assert "turned 4 of 4 values into missing" in question_html and "<code>df[&#x27;region" in question_html
