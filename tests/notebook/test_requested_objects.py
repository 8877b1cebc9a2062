"""An object that the user asked for reaches the kernel after one answer or one pull, and on a replay."""

from tests.support.fake_server import python_reply, text_reply, tool_reply

DEFINE = "import math\ndef helper(x): return math.floor(x)\ndef whole(x): return helper(x)"


def test_requested_objects_are_one_question_and_replay_without_it(kernel, server):
    code = f"{DEFINE}\nfrom matplotlib.figure import Figure\nfig = Figure()\ndf = df.head(2)"
    server.queue_replies(
        tool_reply("run_python", code=code, deliver=["whole", "fig", "absent"]), text_reply("Done.")
    )
    kernel.run("original = df")
    assert len(kernel.run("%%agent\nDefine", answers=["Apply"], cell_id="cell").prompts) == 1
    assert kernel.evaluate("whole(2.5), type(fig).__name__, len(df)") == "2 Figure 2"
    kernel.run("del whole, helper, math, fig; df = original")
    kernel.run("%%agent\nDefine", cell_id="cell")
    assert kernel.evaluate("whole(2.5), type(fig).__name__, len(df)") == "2 Figure 2"


def test_requested_object_is_retained_if_nobody_can_answer(kernel, server):
    server.queue_replies(
        tool_reply("run_python", code=f"{DEFINE}\nn = 1", deliver=["whole"]), text_reply("Done.")
    )
    kernel.run("%%agent\nDefine")
    assert kernel.evaluate("n, 'whole' in dir()") == "1 False"


def test_name_error_offers_a_pull_that_a_replay_repeats(kernel, server):
    server.queue_replies(python_reply(DEFINE), text_reply("Done."))
    cell = kernel.run("%%agent\nDefine", cell_id="cell")
    assert "pulled" not in cell.html
    assert "%agent pull whole" in kernel.run("whole(1)", check=False).text
    assert "pull" not in kernel.run("unknown(1)", check=False).text
    kernel.run("%agent pull whole")
    assert "pulled" in cell.html
    assert "already have" in kernel.run("%agent pull whole").text
    kernel.run("del whole, helper, math")
    kernel.run("%%agent\nDefine", cell_id="cell")
    kernel.run("%agent pull whole")
    assert kernel.evaluate("whole(2.5)") == "2"
    server.queue_replies(python_reply(DEFINE.replace("floor", "ceil")), text_reply("Done."))
    kernel.run("%%agent --fresh\nDefine", answers=["Apply"], cell_id="cell")
    kernel.run("del whole, helper, math")
    kernel.run("%%agent\nDefine", cell_id="cell")
    assert kernel.evaluate("whole(2.5)") == "3"


def test_pull_asks_before_it_replaces_and_undo_removes_its_record(kernel, server):
    server.queue_replies(python_reply(DEFINE), text_reply("Done."))
    kernel.run("%%agent\nDefine", cell_id="cell")
    kernel.run("def helper(x): return 'mine'")
    kernel.run("%agent pull whole", answers=["Apply"])
    assert kernel.evaluate("whole(2.5)") == "2"
    kernel.run("%agent undo")
    assert kernel.evaluate("helper(1), 'whole' in dir()") == "mine False"
    kernel.run("del helper")
    kernel.run("%%agent\nDefine", cell_id="cell")
    assert kernel.evaluate("'whole' in dir()") == "False"
    kernel.run("def helper(x): return 'mine'")
    kernel.run("%agent pull whole", answers=["Keep mine"])
    assert kernel.evaluate("whole(2.5)") == "mine"
