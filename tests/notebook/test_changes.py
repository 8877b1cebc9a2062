"""Results, approvals and undo through the cell magic."""

import pytest

from tests.notebook.helpers import get_request_text, get_tool_result
from tests.support.fake_server import python_reply, text_reply, tool_reply

DOUBLE_PRICES = "df['price'] *= 2\ntotal = df.price.sum()"


def test_new_variables_are_applied_except_temporaries(kernel, server):
    server.queue_replies(
        python_reply("by_region = df.groupby('region').price.sum()\n_tmp = 1\nfor row in [1]: pass"),
        text_reply("Made."),
    )
    cell = kernel.run("%%agent\nSum by region")
    assert kernel.evaluate("by_region['north'], '_tmp' in dir(), 'row' in dir()") == "40.0 False False"
    assert "by_region (new)" in cell.text


def test_apply_then_undo_restores_variables_files_and_history(kernel, server, tmp_path):
    server.queue_replies(
        python_reply(f"{DOUBLE_PRICES}\ndf.to_csv('out.csv')"),
        text_reply("Doubled."),
        python_reply("print(df.price.sum())"),
        text_reply("Ok."),
    )
    cell = kernel.run("%%agent\nDouble the prices", answers=["what?", "1"])
    assert "df (changed)" in cell.text and "price" in cell.text and len(cell.prompts) == 2
    assert kernel.evaluate("df.price.sum(), total") == "210.0 210.0" and (tmp_path / "out.csv").exists()
    kernel.run("%agent undo")
    assert kernel.evaluate("df.price.sum(), 'total' in dir()") == "105.0 False"
    assert not (tmp_path / "out.csv").exists()
    kernel.run("%%agent\nSum?")
    assert "Double the prices" not in get_request_text(server) and get_tool_result(server).startswith("105.0")


@pytest.mark.parametrize(("flags", "answers"), [("", ["Keep mine"]), ("--apply never", None)])
def test_declining_discards_all_changes_and_notifies_the_model(kernel, server, flags, answers):
    server.queue_replies(
        python_reply(DOUBLE_PRICES),
        text_reply("Doubled."),
        python_reply("print(df.price.sum())"),
        text_reply("Ok."),
    )
    assert "Not applied" in kernel.run(f"%%agent {flags}\nDouble", answers=answers).text
    assert kernel.evaluate("df.price.sum(), 'total' in dir()") == "105.0 False"
    kernel.run("%%agent\nSum?")
    assert get_tool_result(server).startswith("105.0") and "<note>" in get_request_text(server)


@pytest.mark.parametrize(
    ("reply", "flag"),
    [
        (python_reply(DOUBLE_PRICES), "--apply always"),
        (tool_reply("ask_user", question="Which?", choices=["a", "b"]), "--answer"),
        (tool_reply("run_in_kernel", code="df['price'] = 0", reason="because"), "--trust"),
    ],
)
def test_non_interactive_question_fails_and_names_the_flag(kernel, server, reply, flag):
    server.queue_replies(reply, text_reply("Done."), text_reply("Next."))
    assert flag in kernel.run("%%agent\nGo", check=False).error
    assert kernel.evaluate("df.price.sum()") == "105.0"
    kernel.run("%%agent\nNext")


def test_answer_flag_does_not_approve_changes(kernel, server):
    server.queue_replies(
        tool_reply("ask_user", question="Which?", choices=["a"]),
        python_reply(DOUBLE_PRICES),
        text_reply("Done."),
    )
    assert "--apply" in kernel.run("%%agent --answer Apply\nGo", check=False).error
    assert get_tool_result(server, 1) == "The user answered: Apply"


def test_ask_user_accepts_free_text(kernel, server):
    server.queue_replies(
        tool_reply("ask_user", question="Which year?", choices=["2023", "2024"]), text_reply("Fine.")
    )
    cell = kernel.run("%%agent\nGo", answers=["both, please"])
    assert get_tool_result(server) == "The user answered: both, please" and "→ both, please" in cell.text


def test_out_flag_approves_and_requires_only_its_names(kernel, server):
    kernel.run("other = 1")
    server.queue_replies(python_reply(DOUBLE_PRICES), text_reply("Done."))
    kernel.run("%%agent --out df\nDouble")
    assert kernel.evaluate("df.price.sum()") == "210.0"
    server.queue_replies(python_reply("df = df.head(1); other = 2"), text_reply("Done."))
    assert "other" in kernel.run("%%agent --out df\nCut", check=False).error
    server.queue_replies(text_reply("Done."), text_reply("Really."))
    assert "did not make result" in kernel.run("%%agent --out result\nMake", check=False).error


def test_retained_object_is_loaded_only_by_pull(kernel, server):
    server.queue_replies(
        python_reply("def double(x): return 2 * x\ndef triple(x): return 3 * x"), text_reply("Defined.")
    )
    cell = kernel.run("%%agent --out triple\nDefine")
    assert "pull double" in cell.html and kernel.evaluate("'double' in dir(), triple(2)") == "False 6"
    kernel.run("%agent pull double")
    assert kernel.evaluate("double(4)") == "8"
    kernel.run("%agent undo")
    assert kernel.evaluate("'double' in dir(), 'triple' in dir()") == "False True"


def test_undo_asks_before_it_discards_a_later_edit(kernel, server):
    server.queue_replies(python_reply(DOUBLE_PRICES), text_reply("Done."))
    kernel.run("%%agent --apply always\nDouble")
    kernel.run("df.loc[0, 'price'] = -1")
    assert not kernel.run("%agent undo", check=False).ok
    kernel.run("%agent undo", answers=["Keep mine"])
    assert kernel.evaluate("df.price[0]") == "-1.0"
    kernel.run("%agent undo", answers=["Undo anyway"])
    assert kernel.evaluate("df.price[0]") == "10.0"


def test_run_in_kernel_shows_the_code_and_asks_each_time(kernel, server):
    kernel.run(
        "import sqlite3; db = sqlite3.connect(':memory:'); db.execute('create table t as select 7 as n')"
    )
    fetch = tool_reply(
        "run_in_kernel", code="rows = pd.read_sql('select * from t', db)", reason="It is a connection."
    )
    drop = tool_reply("run_in_kernel", code="db.execute('drop table t')", reason="Tidy.")
    server.queue_replies(
        python_reply("db.execute('select 1')"),
        fetch,
        python_reply("print(rows.n.sum())"),
        drop,
        text_reply("7."),
    )
    cell = kernel.run("%%agent\nSum t", answers=["Allow", "Deny"])
    assert (
        "run_in_kernel" in get_tool_result(server, 1)
        and get_tool_result(server, 3).strip() == "7"
        and "denied" in get_tool_result(server)
    )
    assert "undo cannot promise" in cell.text and "drop table t" in cell.text
    assert kernel.evaluate("db.execute('select n from t').fetchone()") == "(7,)"


def test_allow_for_this_turn_ends_with_the_turn(kernel, server):
    step = tool_reply("run_in_kernel", code="df.loc[0, 'price'] += 1", reason="r")
    server.queue_replies(step, step, text_reply("Done."), step)
    kernel.run("%%agent\nTwice", answers=["Allow for this turn"])
    assert "--trust" in kernel.run("%%agent\nAgain", check=False).error
    assert kernel.evaluate("df.price[0]") == "12.0"


def test_external_directory_is_approved_once_and_the_step_is_rolled_back_before_retry(
    kernel, server, tmp_path
):
    (tmp_path / "data").mkdir()
    (tmp_path / "work").mkdir()
    (tmp_path / "data/rates.csv").write_text("rate\n3\n")
    (tmp_path / "work/tax.py").write_text("def add(x): return x + 1")
    kernel.run("%cd work\nimport tax")
    code = "_n += 1\nprint(_n, tax.add(pd.read_csv('../data/rates.csv').rate[0]))"
    server.queue_replies(
        python_reply("_n = 0"),
        python_reply(code),
        text_reply("Read."),
        python_reply(code),
        text_reply("Read."),
    )
    cell = kernel.run("%%agent\nRead", answers=["Allow"])
    assert (
        f"Allow reading this directory? {tmp_path / 'data'}" in cell.text
        and get_tool_result(server).strip() == "1 4"
    )
    kernel.run("%%agent\nAgain")
    assert get_tool_result(server).strip() == "2 4"


def test_denied_directory_remains_unreadable(kernel, server, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "private.csv").write_text("planted")
    kernel.run("%cd work")
    server.queue_replies(python_reply("print(open('../private.csv').read())"), text_reply("Could not."))
    kernel.run("%%agent\nRead", answers=["Deny"])
    assert "planted" not in get_request_text(server) and "not allowed" in get_tool_result(server)


def test_sandbox_crash_discards_only_the_current_step(kernel, server):
    server.queue_replies(
        python_reply("kept = 5"),
        python_reply("import ctypes; kept = 6; ctypes.string_at(0)"),
        python_reply("print(kept)"),
        text_reply("5."),
    )
    kernel.run("%%agent\nGo")
    assert get_tool_result(server).strip() == "5" and kernel.evaluate("kept") == "5"


def test_step_timeout_preserves_partial_output(kernel, server):
    kernel.run("%agent config timeout=2")
    server.queue_replies(
        python_reply("import time\nprint('so', 'far')\ntime.sleep(60)"), text_reply("Too slow.")
    )
    kernel.run("%%agent\nGo")
    assert "so far" in get_tool_result(server) and "2 s" in get_tool_result(server)


def test_profiling_an_external_file_requires_read_approval(kernel, server, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "rates.csv").write_text("day;rate\n13.01.2024;1,5\n")
    kernel.run("%cd work")
    server.queue_replies(tool_reply("profile_file", path="../rates.csv"), text_reply("Read."))
    assert "Allow reading this directory?" in kernel.run("%%agent\nLook", answers=["Allow"]).text
    assert "decimal=" in get_tool_result(server)
