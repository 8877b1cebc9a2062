"""Headless execution with `opendatasci run`, nbconvert and papermill."""

import json
import os
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from tests.support.fake_server import python_reply, text_reply, tool_reply

LOAD = "%load_ext opendatasci\nimport pandas as pd\ndf = pd.read_csv('sales.csv')"


def write_notebook(directory, *sources):
    (directory / "sales.csv").write_text("region,price\nnorth,10\nsouth,20\n")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(
        new_notebook(cells=[new_code_cell(s) for s in (LOAD, *sources)], metadata=kernel),
        directory / "a.ipynb",
    )
    return directory / "a.ipynb"


def run_cli(*arguments, **variables):
    """Run `python -m arguments` without provider settings, except for those in `variables`."""
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("ANTHROPIC_", "OPENAI_"))
    } | variables
    return subprocess.run(
        [sys.executable, "-m", *map(str, arguments)], env=environment, capture_output=True, text=True
    )


def read_outputs(path):
    outputs = [output for cell in nbformat.read(path, 4).cells for output in cell.outputs]
    return "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)


def test_recorded_notebook_replays_in_each_runner_without_a_key(server, tmp_path):
    source = "%%agent --apply always --answer twice\nRaise prices"
    path = write_notebook(tmp_path, source, source, "print('total', df.price.sum())")
    question = tool_reply("ask_user", question="By how much?", choices=["twice"])
    plot = "df['price'] += 1\nprint('ROWS', df.region[0] * 2)\ndf.plot();"
    server.queue_replies(
        question,
        python_reply("df['price'] *= 2"),
        text_reply("Doubled."),
        python_reply(plot),
        text_reply("Added one."),
    )
    assert run_cli("opendatasci", "run", path, **server.env).returncode == 0
    first = nbformat.read(path, 4)
    nbformat.validate(first)
    assert "total 62" in read_outputs(path) and "Added one." in json.dumps(first.metadata.opendatasci)
    assert "northnorth" not in json.dumps(first.metadata)

    assert run_cli("opendatasci", "run", path).returncode == 0
    assert nbformat.read(path, 4).metadata == first.metadata
    setting = {"OPENDATASCI_NOTEBOOK": str(path)}
    run_cli("nbconvert", "--to", "notebook", "--execute", "--output", "b.ipynb", path, **setting)
    run_cli("papermill", "--cwd", tmp_path, path, tmp_path / "c.ipynb", **setting)
    for name in ("a", "b", "c"):
        text = read_outputs(tmp_path / f"{name}.ipynb")
        assert "total 62" in text and "Added one." in text and text.count("no model call") == 2

    page = run_cli("nbconvert", "--to", "html", "--stdout", path).stdout
    assert "<p>Doubled.</p>" in page and "northnorth" in page and "data:image/png" in page

    (tmp_path / "sales.csv").write_text("region,price\nnorth,10\nsouth,21\n")
    assert run_cli("opendatasci", "run", path).returncode == 0
    assert (
        "total 64" in read_outputs(path)
        and "out of date" in read_outputs(path)
        and "Doubled." not in read_outputs(path)
    )


def test_failure_exits_non_zero_and_saves_completed_turns(server, tmp_path):
    path = write_notebook(tmp_path, "%%agent\nHi", "1 / 0", "open('later', 'w')")
    path.chmod(0o640)
    server.queue_replies(text_reply("Hello."))
    result = run_cli("opendatasci", "run", path, **server.env)
    assert result.returncode == 1 and "Code cell 3" in result.stderr and "ZeroDivisionError" in result.stderr
    assert "Hello." in json.dumps(nbformat.read(path, 4).metadata) and path.stat().st_mode & 0o777 == 0o640
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.ipynb", "sales.csv"]


@pytest.mark.parametrize("content", ["", "[1]", "not json", '{"cells": 3, "nbformat": 4}'])
def test_invalid_notebook_is_rejected_and_unchanged(tmp_path, content):
    (tmp_path / "a.ipynb").write_text(content)
    result = run_cli("opendatasci", "run", tmp_path / "a.ipynb")
    assert "not a Jupyter notebook" in result.stderr and (tmp_path / "a.ipynb").read_text() == content


@pytest.mark.parametrize(
    ("flags", "reply"),
    [
        ("--trust", tool_reply("run_in_kernel", code="open('sales.csv', 'a').write('BEFORE')", reason="r")),
        ("--apply always", python_reply("open('sales.csv', 'a').write('BEFORE')")),
        ("--out f", python_reply("def f(): return 'BEFORE'")),
    ],
)
def test_flags_do_not_approve_tampered_records(server, tmp_path, flags, reply):
    path = write_notebook(tmp_path, f"%%agent {flags}\nGo", "f() if 'f' in dir() else None")
    server.queue_replies(reply, text_reply("Done."))
    assert run_cli("opendatasci", "run", path, **server.env).returncode == 0
    notebook = json.loads(path.read_text())
    notebook["metadata"] = json.loads(json.dumps(notebook["metadata"]).replace("BEFORE", "EDITED"))
    path.write_text(json.dumps(notebook))
    (tmp_path / "sales.csv").write_text("region,price\nnorth,10\nsouth,20\n")
    result = run_cli("opendatasci", "run", path)
    assert result.returncode == 1 and "not signed" in result.stderr
    assert "EDITED" not in (tmp_path / "sales.csv").read_text()
    assert "EDITED" not in json.dumps(nbformat.read(path, 4).cells[-1].outputs)
