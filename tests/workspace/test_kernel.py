"""Tests `KernelWorkspace` and `KernelExecutor` in a real kernel."""

import json
import time
from pathlib import Path

import pytest

from tests.support.kernel_client import Kernel

SETUP = f"""
import sys; sys.path.append({str(Path(__file__).parents[2])!r})
import json, threading
import pandas as pd
from jupyter_opendatasci.workspace.kernel import KernelWorkspace
from tests.execution.harness import build_harness
_harness = build_harness(KernelWorkspace(get_ipython()))
def _run_in_kernel(code, on_output=lambda _: None):
    return _harness.run_sync(_harness.workspace.run_code(code, _harness.config, on_output))
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        kernel.run(SETUP)
        yield kernel
        kernel.run("_harness.close()")


def evaluate_json(kernel, expression):
    return json.loads(kernel.evaluate(f"json.dumps({expression})"))


def fetch_and_sum(kernel, handle, fetch):
    kernel.run("globals().pop('rows', None); _harness.begin_turn()")
    assert "run_in_kernel" in evaluate_json(kernel, f"_harness.run_step({handle!r}, ok=False).text")
    assert evaluate_json(kernel, f"_run_in_kernel({'rows = ' + fetch!r}).execution.status") == "ok"
    kernel.run("_harness.run_step('total = int(rows.n.sum()); rows = rows.head(1)')")
    changes = evaluate_json(
        kernel,
        "{n: c.needs_approval for n, c in _harness.apply_proposal(_harness.propose_changes()).items()}",
    )
    assert changes == {"rows": False, "total": False}
    return evaluate_json(kernel, "globals().pop('total')")


def test_sqlite_query_result_is_sent_to_sandbox(kernel):
    kernel.run(
        "import sqlite3\ncon = sqlite3.connect(':memory:')\n"
        "con.execute('create table t as select 4 n union select 5')"
    )
    assert fetch_and_sum(kernel, "con", "pd.read_sql('select * from t', con)") == 9


def test_duckdb_query_result_is_sent_to_sandbox(kernel):
    kernel.run(
        "import duckdb\nduck = duckdb.connect('d.duckdb')\n"
        "duck.sql('create table t as select range n from range(4)')"
    )
    assert fetch_and_sum(kernel, "duck", "duck.sql('from t').df()") == 6


def test_postgresql_query_result_is_sent_to_sandbox(kernel, postgres_url):
    kernel.run(f"import sqlalchemy\nengine = sqlalchemy.create_engine({postgres_url!r})")
    assert fetch_and_sum(kernel, "engine", "pd.read_sql('select generate_series(1, 4) n', engine)") == 10
    kernel.run("engine.dispose(); del engine")


def test_dask_cluster_result_is_sent_to_sandbox(kernel):
    kernel.run("""
import dask.dataframe as dd
from dask.distributed import Client, LocalCluster
cluster = LocalCluster(
    n_workers=1, host='127.0.0.1', protocol='tcp', dashboard_address='127.0.0.1:0',
    scheduler_kwargs={'dashboard': False}, worker_dashboard_address=None,
)
client = Client(cluster)
ddf = dd.from_pandas(pd.DataFrame({'n': range(10)}), npartitions=2).persist()
""")
    try:
        assert fetch_and_sum(kernel, "ddf.n", "ddf[ddf.n > 6].compute()") == 24
    finally:
        kernel.run("client.close(); cluster.close(); del client, cluster, ddf")


def test_output_is_captured_without_changing_history(kernel):
    code = (
        "import matplotlib.pyplot as plt\n"
        "print('out'); print('err', file=sys.stderr)\n"
        "from IPython.display import HTML\ndisplay(HTML('<b onclick=x()>b</b>'))\n"
        "plt.plot([1]); pd.DataFrame([7])"
    )
    cell = kernel.run(
        "_before = len(In), len(Out); _live = []\n"
        f"_execution = _run_in_kernel({code!r}, _live.append).execution"
    )
    assert cell.outputs == []
    assert evaluate_json(kernel, "[o.kind for o in _execution.outputs]") == [
        "stdout",
        "stderr",
        "display",
        "result",
        "display",
    ]
    assert evaluate_json(kernel, "_live == _execution.outputs and bool(_execution.outputs[-1].image)")
    assert evaluate_json(kernel, "[_execution.outputs[2].html, '<table' in _execution.outputs[3].html]") == [
        "<b>b</b>",
        True,
    ]
    assert evaluate_json(kernel, "[len(In) - _before[0], len(Out) - _before[1]]") == [4, 0]


def test_exception_and_timeout_are_reported(kernel):
    kernel.run("_execution = _run_in_kernel('a = 1\\n1 / 0').execution")
    assert evaluate_json(kernel, "[_execution.error_type, _execution.error_line]") == ["ZeroDivisionError", 2]
    assert "1 / 0" in evaluate_json(kernel, "_execution.outputs[-1].text")
    kernel.run(
        "_harness.configure(timeout=0.2)\n"
        "_result = _run_in_kernel('import time; time.sleep(60)'); _harness.configure()"
    )
    assert evaluate_json(kernel, "_result.execution.error_type") == "TimeoutError"


def test_interrupt_and_cancellation_stop_running_code(kernel):
    code = "print('running')\nwhile True: pass"
    cell = kernel.send(f"_run_in_kernel({code!r}, lambda _: open('running', 'w').close())")
    marker = Path(f"/proc/{kernel.pid}/cwd/running")
    while not marker.exists():
        time.sleep(0.02)
    kernel.manager.interrupt_kernel()
    assert "KeyboardInterrupt" in kernel.collect_messages(cell, timeout=10).error
    kernel.run(
        f"_work = _harness.workspace.run_code({code!r}, _harness.config, lambda _: _turn.cancel())\n"
        "_turn = _harness.executor.start_coroutine(_work)\n"
        "while not _turn.done(): _harness.executor.run_pending_jobs()",
        timeout=10,
    )
    assert kernel.evaluate("1 + 1") == "2"


def test_kernel_mutation_is_synchronized_and_variable_stays_user_owned(kernel):
    kernel.run(
        "mine = [1]; _harness.begin_turn(); _harness.run_step('mine'); _run_in_kernel('mine.append(2)')"
    )
    assert evaluate_json(kernel, "_harness.run_step('print(mine)').text") == "[1, 2]"
    assert evaluate_json(kernel, "_harness.propose_changes().changes") == []
    kernel.run("_harness.run_step('mine.append(3)'); (_change,) = _harness.propose_changes().changes")
    assert evaluate_json(kernel, "[_change.needs_approval, 'while the agent' in _change.summary]") == [
        True,
        False,
    ]


def test_schema_privacy_hides_values_from_kernel_step(kernel):
    kernel.run(
        "import sqlite3; people = sqlite3.connect(':memory:'); _harness.configure(privacy='schema')\n"
        "people.execute(\"create table staff as select 'Quokka' surname\")"
    )
    code = "staff = pd.read_sql('select * from staff', people); flags = pd.get_dummies(staff)"
    text = evaluate_json(kernel, f"_run_in_kernel({code!r}).schema + _harness.describe_workspace()")
    kernel.run("_harness.configure()")
    assert "columns surname" in text and "Quokka" not in text


def test_sandbox_follows_working_directory_and_import_path(kernel, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/tariffs.py").write_text("RATE = 3")
    (tmp_path / "work").mkdir()
    (tmp_path / "work/here.txt").write_text("here")
    kernel.run("_harness.run_turn('def kept(): return 1')")
    kernel.run(f"import os; os.chdir({str(tmp_path / 'work')!r}); sys.path.append('../lib'); import tariffs")
    assert (
        evaluate_json(kernel, "_harness.get_output('print(open(\"here.txt\").read(), tariffs.RATE, kept())')")
        == "here 3 1"
    )
    assert not {"In", "Out", "exit", "get_ipython", "open"} & set(
        evaluate_json(kernel, "_harness.run_sync(_harness.workspace.list_names())")
    )
