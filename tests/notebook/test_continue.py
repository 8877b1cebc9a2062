"""Continuing an interrupted turn, the warning before a limit, and the question at a step's timeout."""

import itertools
import json

import pytest

from jupyter_opendatasci.agent.loop import LAST_CALL_NOTE
from tests.notebook.helpers import get_request_text, get_tool_result
from tests.support.fake_server import Reply, python_reply, text_reply

# The value differs each time that the step runs, and no heuristic takes the code for nondeterministic.
DOUBLE_PRICES = "import os\ndf['price'] *= 2\nmarker = os.urandom(4).hex()\nprint(marker)"
CELL = "%%agent --apply always\nDouble the prices"


def list_blocks(request):
    """Return the content blocks of `request` without cache markers, which move between requests."""
    blocks = (block for message in request["messages"] for block in message["content"])
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]


def test_step_limit_warns_then_continues_replays_and_undoes_as_one_turn(kernel, server):
    kernel.run("%agent config max_steps=2")
    server.queue_replies(python_reply(DOUBLE_PRICES), python_reply("df['price'] += 1"))
    cell = kernel.run(CELL, cell_id="a", check=False)
    assert "limit of 2 steps" in cell.error and "%agent continue" in cell.text
    assert [LAST_CALL_NOTE in get_request_text(server, index) for index in (0, 1)] == [False, True]
    assert kernel.evaluate("df.price.sum()") == "105.0"

    server.queue_replies(python_reply("print(df.price.sum())"), text_reply("The sum is 214."))
    assert "The sum is 214." in kernel.run("%agent continue", cell_id="b").text
    assert kernel.evaluate("marker") == get_tool_result(server, 1).strip()
    assert kernel.evaluate("df.price.sum()") == "214.0"
    requests = list(map(list_blocks, server.requests))
    assert all(new[: len(old)] == old for old, new in itertools.pairwise(requests))

    kernel.run("%agent undo")
    assert kernel.evaluate("df.price.sum(), 'marker' in dir()") == "105.0 False"


def test_continued_turn_replays_in_its_own_cell_and_keeps_its_notes(kernel, server):
    server.queue_replies(python_reply("low = df.price.min()"), Reply(fault=401))
    kernel.run("%%agent\nRange?", cell_id="a", check=False)
    server.queue_replies(python_reply("high = df.price.max()"), text_reply("Both are set."))
    kernel.run("%agent continue", cell_id="b")
    kernel.run("del low, high")
    assert "replayed" in kernel.run("%%agent\nRange?", cell_id="a").text
    assert "nothing to continue" in kernel.run("%agent continue", cell_id="b").text
    assert kernel.evaluate("low, high") == "10.0 45.0" and len(server.requests) == 4
    server.queue_replies(text_reply("Yes."))
    kernel.run("%%agent\nDone?", cell_id="c")
    assert "asks you to continue" in get_request_text(server)


def test_stop_keeps_the_finished_step_and_drops_the_interrupted_one(kernel, server):
    endless = "df['price'] = 0\nprint('be' + 'gun', flush=True)\nwhile True: pass"
    server.queue_replies(
        python_reply(f"{DOUBLE_PRICES}\nimport time; time.sleep(0.6)"), python_reply(endless)
    )
    cell = kernel.collect_messages(kernel.send(CELL, cell_id="a"), until=lambda cell: "begun" in cell.text)
    kernel.manager.interrupt_kernel()
    kernel.collect_messages(cell)
    server.queue_replies(text_reply("Doubled."))
    kernel.run("%agent continue")
    assert kernel.evaluate("marker") == get_tool_result(server, 1).strip()
    assert kernel.evaluate("df.price.sum()") == "210.0"


@pytest.mark.parametrize("edit", ["df.loc[0, 'price'] = 1000.0", "open('rate.txt', 'w').write('20')"])
def test_edited_input_makes_the_finished_steps_run_again(kernel, server, tmp_path, edit):
    (tmp_path / "rate.txt").write_text("2")
    code = "df['price'] *= int(open('rate.txt').read())\nprint(df.price.sum())"
    server.queue_replies(python_reply(code), Reply(fault=401))
    kernel.run(CELL, cell_id="a", check=False)
    kernel.run(edit)
    expected = kernel.evaluate("df.price.sum() * int(open('rate.txt').read())")
    server.queue_replies(text_reply("Done."))
    assert "run again on your current data" in kernel.run("%agent continue").text
    assert kernel.evaluate("df.price.sum()") == expected
    assert "outputs differ" in get_request_text(server)


def test_continued_second_attempt_replaces_the_first_instead_of_adding_to_it(kernel, server):
    server.queue_replies(python_reply(DOUBLE_PRICES), text_reply("Doubled."))
    kernel.run(CELL, cell_id="a")
    server.queue_replies(python_reply("df['price'] *= 3"), Reply(fault=401), text_reply("Tripled."))
    kernel.run(CELL.replace("always", "always --fresh"), cell_id="a", check=False)
    assert kernel.evaluate("df.price.sum()") == "210.0"
    kernel.run("%agent continue")
    assert kernel.evaluate("df.price.sum()") == "315.0"
    assert "Tripled." in kernel.run(CELL, cell_id="a").text


def test_turn_that_is_not_continued_leaves_nothing_for_the_next_turn(kernel, server):
    server.queue_replies(python_reply(f"{DOUBLE_PRICES}\nopen('left.txt', 'w').write('x')"), Reply(fault=401))
    kernel.run(CELL, cell_id="a", check=False)
    probe = "import os; print(df.price.sum(), os.path.exists('left.txt'), 'mar' + 'ker' in globals())"
    server.queue_replies(python_reply(probe), text_reply("Unchanged."))
    kernel.run("%%agent\nState?", cell_id="b")
    assert get_tool_result(server).startswith("105.0 False False")
    assert "nothing to continue" in kernel.run("%agent continue").text


def test_schema_privacy_refuses_to_continue_a_turn_with_values(kernel, server):
    server.queue_replies(Reply(fault=401))
    kernel.run(CELL, check=False)
    kernel.run("%agent config privacy=schema")
    assert "privacy=schema" in kernel.run("%agent continue", check=False).error
    assert len(server.requests) == 1


def test_timeout_asks_again_after_each_extension_until_the_user_stops_the_step(kernel, server):
    kernel.run("%agent config timeout=0.3")
    server.queue_replies(python_reply("import time; time.sleep(60)"), text_reply("Too slow."))
    cell = kernel.run("%%agent\nWait", answers=["Keep waiting", "Stop the step"])
    assert len(cell.prompts) == 2 and "time limit" in get_tool_result(server)


def test_step_that_ends_during_the_timeout_question_keeps_its_result_and_replays(kernel, server):
    kernel.run("%agent config timeout=0.2")
    server.queue_replies(
        python_reply("import time; time.sleep(0.5); print('en' + 'ded')"), text_reply("Done.")
    )
    cell = kernel.run("%%agent\nWait", answers=["Keep waiting"] * 5, cell_id="a")
    assert "ended" in get_tool_result(server) and "Keep waiting" not in cell.text
    assert "ended" in kernel.run("%%agent\nWait", cell_id="a").text


def test_answer_flag_approves_a_plan_with_yes_and_gives_feedback_once(kernel, server):
    server.responder = lambda body: text_reply("The plan.")
    assert "The plan is approved" in kernel.run("%%agent --plan --answer yes\nPlan it").text
    assert len(server.requests) == 1
    cell = kernel.run("%%agent --plan --answer shorter\nPlan more", check=False)
    assert "--answer Approve" in cell.error
    assert len(server.requests) == 3 and "changed: shorter" in json.dumps(server.requests[-1])
