"""`run_python` and `run_in_kernel` see one sequence of values, in a cell."""

import random
from pathlib import Path

import pandas as pd
import pytest

from tests.notebook.helpers import get_request_text, get_tool_result
from tests.support.fake_server import Reply, python_reply, text_reply, tool_reply

SETUP = """
import sqlite3
db = sqlite3.connect(':memory:')
sales = pd.DataFrame({'n': [1.0, None, 3.0]})
"""
CLEAN = "sales = sales.dropna()"
WRITE = "sales.to_sql('out', db, if_exists='append');"
ROW_COUNT = "db.execute('select count(*) from out').fetchone()[0]"
TABLE_COUNT = "db.execute('select count(*) from sqlite_master').fetchone()[0]"
ADD_W, ADD_K, ADD_Z = "df['w'] = df.price * 2", "df['k'] = df.w + 1", "df['z'] = df.k + 1"
COLUMNS = "' '.join(df.columns)"
INITIAL_STATE = """
from pathlib import Path
frame = pd.DataFrame({'n': [1, 2, 3]}); frames = {'main': frame}
items = [0]; alias = items; total = 1; _offset = 0; trace = []
def get_total(): return total + len(items) + int(frame.n.sum())
class Counter:
    def add(self, n): items.append(n)
counter = Counter()
with open('log.txt', 'w') as file: file.write('')
del file
"""
STATEMENTS = [
    "total += {n}",
    "total = get_total() % 97",
    "frame['c{n}'] = frame.n + total",
    "frames['main'].loc[0, 'n'] += {n}",
    "alias.append(total)",
    "counter.add({n})",
    "new_{n} = len(items) + {n}",
    "extra = {n}",
    "extra = 0; del extra",
    "trace.append(globals().get('extra'))",
    "_offset = {n}",
    "total += _offset",
    "def scale_{n}(x): return x * {n} + total",
    "total = {function}({n}) % 89",
    "with open('log.txt', 'a') as _file: _file.write('{n}')",
    "with open('log.txt') as _file: trace.append(_file.read())",
]
FINAL_STATE = (
    "repr((frame.to_dict(), frames['main'] is frame, items, alias is items, total, trace, "
    "Path('log.txt').read_text(), "
    "sorted(p for p in globals().items() if p[0].startswith(('new_', 'extra')))))"
)


def call_kernel(code):
    return tool_reply("run_in_kernel", code=code, reason="It needs the database.")


@pytest.fixture(autouse=True)
def database(kernel):
    kernel.run(SETUP)


def test_one_question_covers_the_code_and_the_changes_that_it_needs(kernel, server):
    server.queue_replies(python_reply(CLEAN), call_kernel(WRITE), text_reply("Written."))
    cell = kernel.run("%%agent\nWrite", answers=["Allow"])
    assert kernel.evaluate(ROW_COUNT) == "2"
    assert "Apply the changes to sales, then run this code" in cell.text
    assert "3 → 2 rows" in cell.text


def test_deny_applies_nothing(kernel, server):
    server.queue_replies(python_reply(f"{CLEAN}; extra = 1"), call_kernel(WRITE), text_reply("Not written."))
    kernel.run("%%agent\nWrite", answers=["Deny", "Keep mine"])
    assert kernel.evaluate(f"len(sales), 'extra' in dir(), {TABLE_COUNT}") == "3 False 0"


def test_trust_alone_does_not_replace_data(kernel, server):
    server.queue_replies(python_reply(CLEAN), call_kernel(WRITE))
    assert "--apply" in kernel.run("%%agent --trust\nWrite", check=False).error
    assert kernel.evaluate(f"len(sales), {TABLE_COUNT}") == "3 0"


def test_allow_for_this_turn_does_not_approve_later_changes(kernel, server):
    server.queue_replies(
        call_kernel("x = 1"), python_reply(CLEAN), call_kernel(WRITE), text_reply("Not written.")
    )
    kernel.run("%%agent\nWrite", answers=["Allow for this turn", "Keep mine", "Keep mine"])
    assert kernel.evaluate(f"len(sales), {TABLE_COUNT}") == "3 0"


def test_apply_never_runs_only_independent_code(kernel, server):
    fetch = call_kernel("fetched = len(pd.read_sql('select 1', db))")
    server.queue_replies(
        python_reply(f"import pandas as pd; {CLEAN}"), fetch, call_kernel(WRITE), text_reply("Not written.")
    )
    kernel.run("%%agent --trust --apply never\nWrite")
    assert "did not run" in get_tool_result(server)
    assert kernel.evaluate(f"len(sales), fetched, {TABLE_COUNT}") == "3 1 0"


@pytest.mark.parametrize(
    ("definition", "expression"),
    [
        ("def count(): return len(sales)", "count()"),
        ("import functools\n@functools.singledispatch\ndef count(x): return len(sales)", "count(0)"),
        ("class A:\n    def count(self): return len(sales)\nclass B(A): pass\nb = B()", "b.count()"),
        ("counters = {'a': lambda: len(sales)}", "counters['a']()"),
        ("import duckdb\nqueries = ['select * from sales']", "len(duckdb.sql(queries[0]))"),
        ("", "len(globals()['sal' + 'es'])"),
    ],
)
def test_indirect_reads_see_pending_values(kernel, server, definition, expression):
    kernel.run(definition)
    server.queue_replies(
        python_reply(CLEAN), call_kernel(f"row_count = {expression}"), text_reply("Counted.")
    )
    kernel.run("%%agent --trust --apply always\nCount")
    assert kernel.evaluate("row_count") == "2"


def test_new_data_objects_and_files_need_only_trust(kernel, server):
    define = (
        "import math\nrate = 2\ndef _round(x): return math.floor(x)\n"
        "def scale(x): return _round(x * rate)\ndef unused(): pass\nopen('n.txt', 'w').write('2.5');"
    )
    server.queue_replies(
        python_reply("def parse(path): return float(open(path).read())"), text_reply("Defined.")
    )
    kernel.run("%%agent\nDefine")
    server.queue_replies(
        python_reply(define), call_kernel("rate = 3; result = scale(parse('n.txt'))"), text_reply("Done.")
    )
    kernel.run("%%agent --trust --out rate\nScale")
    assert kernel.evaluate("result, 'unused' in dir()") == "7 False"


def test_a_value_that_cannot_leave_the_sandbox_stops_the_step(kernel, server):
    server.queue_replies(
        python_reply("rows = (n for n in [1])"), call_kernel("first = next(rows)"), text_reply("Could not.")
    )
    kernel.run("%%agent --trust\nGo")
    assert "rows cannot leave the sandbox" in get_tool_result(server)


def test_a_workers_result_reaches_the_kernel(kernel, server):
    workers = tool_reply("spawn_workers", tasks=["Find the maximum"])
    server.queue_replies(
        workers,
        python_reply("top = df.price.max()"),
        text_reply("Found."),
        call_kernel("top += 1"),
        text_reply("Done."),
    )
    kernel.run("%%agent --trust\nGo")
    assert kernel.evaluate("top") == "46.0"


def test_alternating_edits_replay_export_and_undo(kernel, server):
    server.queue_replies(python_reply(ADD_W), call_kernel(ADD_K), python_reply(ADD_Z), text_reply("Added."))
    cell = kernel.run("%%agent\nAdd", cell_id="a", answers=["Allow", "Apply"])
    assert kernel.evaluate(COLUMNS) == "region price w k z"
    assert cell.text.count("Changes\n") == 1
    assert "reproduces" in kernel.run("%agent export out.py").text
    assert "already applied" in kernel.run("%%agent\nAdd", cell_id="a").text
    kernel.run("df = df[['region', 'price']]")
    assert "out of date" not in kernel.run("%%agent\nAdd", cell_id="a", answers=["Run again"]).text
    assert kernel.evaluate(COLUMNS) == "region price w k z"
    kernel.run("%agent undo")
    assert kernel.evaluate(COLUMNS) == "region price"


def test_a_rerun_does_not_repeat_a_change_that_kernel_code_edited(kernel, server):
    server.queue_replies(
        python_reply("df['price'] *= 2"), call_kernel("df['price'] += 1"), text_reply("Raised.")
    )
    for _ in range(2):
        kernel.run("%%agent --trust --apply always\nRaise", cell_id="a")
        assert kernel.evaluate("df.price[0]") == "21.0"
    kernel.run("%agent undo")
    assert kernel.evaluate("df.price[0]") == "10.0"


def test_a_skipped_kernel_step_keeps_its_results(kernel, server):
    server.queue_replies(python_reply("totals = [1]"), call_kernel("totals.append(2)"), text_reply("Done."))
    for _ in range(2):
        kernel.run("%%agent --trust\nGo", cell_id="a")
        assert kernel.evaluate("totals") == "[1, 2]"


def test_a_failed_turn_lists_and_undoes_what_it_applied(kernel, server):
    server.queue_replies(
        python_reply(CLEAN),
        call_kernel(WRITE),
        python_reply("later = 1"),
        Reply(fault=401),
        text_reply("Yes."),
    )
    cell = kernel.run("%%agent --trust --apply always\nWrite", check=False)
    assert "Changes\n  sales (changed)" in cell.text
    kernel.run("%agent undo")
    assert kernel.evaluate("len(sales), 'later' in dir()") == "3 False"
    kernel.run("%%agent\nStill there?")
    assert "after run_in_kernel, was not applied" in get_request_text(server)


def test_declining_later_changes_keeps_the_applied_ones_on_the_card(kernel, server, tmp_path):
    server.queue_replies(python_reply(CLEAN), call_kernel(WRITE), python_reply(ADD_W), text_reply("Done."))
    cell = kernel.run("%%agent\nWrite", answers=["Allow", "Keep mine"])
    assert "Changes\n  sales (changed)" in cell.text
    assert "Not applied\n  df (changed)" in cell.text
    kernel.run("%agent export out.py")
    exported = (tmp_path / "out.py").read_text()
    assert (CLEAN in exported, ADD_W in exported) == (True, False)


def test_a_signed_record_of_0_1_0_replays_as_recorded_without_questions(kernel):
    kernel.run(f"""
import json
from jupyter_opendatasci.notebook.magics import get_session
from jupyter_opendatasci.storage import signing, turn_serializer
_record = json.load(open({str(Path(__file__).with_name("kernel_turn_0.1.0.json"))!r}))
_turn = turn_serializer.deserialize_turn(_record | {{'signature': signing.compute_signature(_record)}})
_session = get_session(get_ipython())
_session.executor.run_until_complete(_session.threads.save('main', _turn))
rows = [1, None, 3]
""")
    cell = kernel.run("%%agent\nCount", cell_id="a")
    assert kernel.evaluate("rows, row_count") == "[1, 3] 3"
    assert "without the turn's changes to rows" in cell.text


def generate_steps(seed, step_count):
    generator, function, steps = random.Random(seed), "abs", []
    for _ in range(step_count):
        lines = []
        for template in generator.choices(STATEMENTS, k=generator.randint(1, 2)):
            number = generator.randint(1, 4)
            lines.append(template.format(n=number, function=function))
            if template.startswith("def "):
                function = f"scale_{number}"
        steps.append((generator.choice([python_reply, call_kernel]), "\n".join(lines)))
    return steps


@pytest.mark.parametrize("seed", range(2))
def test_alternating_steps_match_plain_exec(kernel, server, tmp_path_factory, monkeypatch, seed):
    steps = generate_steps(seed, step_count=24)
    monkeypatch.chdir(tmp_path_factory.mktemp("expected"))
    namespace = {"pd": pd}
    for code in (INITIAL_STATE, *(code for _, code in steps)):
        exec(code, namespace)
    kernel.run(f"{INITIAL_STATE}\n%agent config max_steps=30")
    initial_state = kernel.evaluate(FINAL_STATE)
    server.queue_replies(*(make_call(code) for make_call, code in steps), text_reply("Done."))
    kernel.run("%%agent --trust --apply always\nGo")
    assert initial_state != kernel.evaluate(FINAL_STATE) == eval(FINAL_STATE, namespace)
