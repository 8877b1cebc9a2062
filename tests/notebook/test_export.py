import json
import re
import subprocess
import sys

import nbformat
import pytest

from jupyter_opendatasci.code_analysis.effects import analyze_effects
from tests.notebook.conftest import SALES_SETUP
from tests.support.fake_server import python_reply, text_reply, tool_reply


def test_script_contains_only_required_steps_and_runs_standalone(kernel, server, tmp_path):
    server.queue_replies(
        python_reply("df.head()"),
        python_reply("unused = None; del unused"),
        python_reply("_rate = 2\ndf['nothing']"),
        python_reply("df['wrong']"),
        python_reply("print(df.price.max())"),
        python_reply("df['price'] *= _rate"),
        python_reply("print(pd.Series(df.price).sum())"),
        text_reply("From a top of 45, the total is now $210. ![x](http://127.0.0.1/x.png)"),
        python_reply("df['price'] = -1"),
        text_reply("Declined."),
    )
    kernel.run("%%agent --apply always\nDouble the prices")
    kernel.run("%%agent --apply never\nRuin them")
    assert "the code reproduces the results" in kernel.run("%agent export out.py").text
    script = (tmp_path / "out.py").read_text()
    assert script.startswith("# %% [markdown]\n# This code expects these variables to be defined: `df`.")
    assert "import pandas as pd" in script and "> Double the prices" in script and "$210" in script
    for omitted in ("head()", "unused", "nothing", "wrong", "-1", "Ruin", "opendatasci", "![x]"):
        assert omitted not in script
    assert (
        subprocess.check_output([sys.executable, "-c", f"{SALES_SETUP}\n{script}"], text=True)
        == "45.0\n210.0\n"
    )
    assert kernel.evaluate("df.price.sum()") == "210.0"


def test_notebook_export_has_outputs_and_asks_before_overwriting(kernel, server, tmp_path):
    server.queue_replies(python_reply("df.plot(); df"), text_reply("Here."))
    kernel.run("%%agent\nShow")
    (tmp_path / "out.ipynb").write_text("mine")
    assert not kernel.run("%agent export out.ipynb", check=False).ok
    assert (tmp_path / "out.ipynb").read_text() == "mine"
    kernel.run("%agent export out.ipynb", answers=["Replace"])
    kernel.run("%agent export out.ipynb")
    notebook = nbformat.read(tmp_path / "out.ipynb", 4)
    nbformat.validate(notebook)
    assert {kind for output in notebook.cells[-2].outputs for kind in output.data} >= {
        "text/html",
        "image/png",
    }
    assert ".ipynb and .py" in kernel.run("%agent export out.docx", check=False).error


def test_aliased_dependency_is_found_by_verification(kernel, server, tmp_path):
    server.queue_replies(
        python_reply("_a = [1]"),
        python_reply("_b = _a"),
        python_reply("_b.append(2)"),
        python_reply("print(_a)"),
        text_reply("Two."),
    )
    kernel.run("%%agent\nGo")
    assert "reproduces" in kernel.run("%agent export out.py").text
    assert "_b.append(2)" in (tmp_path / "out.py").read_text()


def test_verification_failure_is_reported(kernel, server):
    server.queue_replies(python_reply("import os; noise = os.urandom(8).hex()"), text_reply("Made."))
    kernel.run("%%agent\nGo")
    assert "Not reproduced** in a fresh sandbox: noise" in kernel.run("%agent export out.py").text


def test_workers_and_kernel_steps_are_exported(kernel, server, tmp_path):
    fetch = tool_reply("run_in_kernel", code="fetched = 3", reason="r")
    server.queue_replies(
        fetch,
        tool_reply("spawn_workers", tasks=["t"]),
        python_reply("top = df.price.max() + fetched"),
        text_reply("R."),
        text_reply("Ok."),
    )
    kernel.run("%%agent --trust\nGo")
    reply = kernel.run("%agent export out.py").text
    assert "reproduces" in reply and "1 cell that needed your kernel" in reply
    assert "fetched = 3\n\n# %%\ntop = " in (tmp_path / "out.py").read_text()


def test_workers_with_the_same_variable_name_keep_separate_values(kernel, server, tmp_path):
    def respond(body):
        first_message = json.dumps(body["messages"][0])
        if "Fan out" in first_message:
            return python_reply("print(s, s_2, s_3)") if len(body["messages"]) == 3 else text_reply("Done.")
        number = re.search(r"task-(\d)", first_message)[1]
        return [python_reply(f"s = {number}"), python_reply("s *= 10\ns"), text_reply("Made.")][
            len(body["messages"]) // 2
        ]

    server.queue_replies(tool_reply("spawn_workers", tasks=["task-1", "task-2", "task-3"]))
    server.responder = respond
    kernel.run("%%agent\nFan out")
    assert "the code reproduces the results" in kernel.run("%agent export out.py").text
    assert subprocess.check_output([sys.executable, tmp_path / "out.py"], text=True) == "10 20 30\n"


@pytest.mark.parametrize(
    ("code", "reads", "mutations"),
    [
        ("x = x + [n * 2 for n in y]", "x y", ""),
        ("for row in df: total += row", "df total", "total"),
        ("def f(a):\n    b = a\n    return b + rate", "rate", ""),
        ("df.dropna(inplace=True); other.head()", "df other", "df"),
        ("try:\n    go()\nexcept Error as err: note = err", "Error go", "go"),
        ("m = make(); r = m.fit(X)", "X make", "m"),
        ("%matplotlib inline\ndf.loc[0, 'a'] = 1", "df get_ipython", "df"),
    ],
)
def test_analyze_effects_finds_reads_and_mutations(code, reads, mutations):
    effects = analyze_effects(code)
    assert (sorted(effects.reads), sorted(effects.mutations)) == (reads.split(), mutations.split())


def test_target_of_one_line_with_is_not_a_free_name():
    assert analyze_effects("with open(path) as f: text = f.read()").reads == {"open", "path"}
