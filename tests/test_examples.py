"""The example notebooks run. The first replays its recorded turns; the others get scripted replies."""

import json
import shutil
from pathlib import Path

import nbformat
import pytest

from jupyter_opendatasci.notebook.headless import run_notebook
from tests.support.fake_server import python_reply, text_reply, tool_reply

EXAMPLES = Path(__file__).parent.parent / "example_notebooks"


@pytest.fixture
def run_example(tmp_path):
    """Return a function that runs a copy of an example with extra `flags` and returns its output text."""

    def execute_notebook(name, flags=""):
        path = Path(shutil.copy(EXAMPLES / f"{name}.ipynb", tmp_path))
        if flags:
            path.write_text(path.read_text().replace('"%%agent', f'"%%agent {flags}'))
        run_notebook(path)
        outputs = [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", [])]
        return "\n".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs)

    return execute_notebook


@pytest.fixture
def model(server):
    yield server
    assert not server.rejected and not server.unused
    assert '"is_error": true' not in json.dumps(server.requests)


def kernel_reply(code):
    return tool_reply("run_in_kernel", code=code, reason="It cannot be copied.")


def test_first_steps_replays_with_no_key(run_example):
    cells = nbformat.read(EXAMPLES / "01_first_steps.ipynb", 4).cells
    turns = sum(cell.cell_type == "code" and cell.source.startswith("%%agent") for cell in cells)
    output_text = run_example("01_first_steps")
    assert (
        output_text.count("replayed with no model call") == turns > 0
        and "out of date" not in output_text.lower()
    )


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("0[2-9]*.ipynb")), ids=lambda path: path.stem)
def test_unrecorded_examples_contain_no_outputs_or_turns(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert "opendatasci" not in notebook.metadata and not any(cell.get("outputs") for cell in notebook.cells)


CLEAN = """
orders = orders.drop_duplicates('order_id').reset_index(drop=True)
orders['country'] = orders.country.str.strip().str.title()
_german = orders.country == 'Germany'
orders['date'] = pd.to_datetime(orders.date.mask(_german, orders.date.str.split('.').str[::-1].str.join('-')))
_amount = orders.amount.mask(_german, orders.amount.str.translate(str.maketrans(',.', '.,')))
orders['amount'] = pd.to_numeric(_amount.str.replace('[€, ]', '', regex=True), errors='coerce')
"""
TRIM = """
_low, _high = orders.amount.quantile([0.25, 0.75])
_far = orders.amount > _high + 3 * (_high - _low)
print('mostly', orders[_far].groupby('channel').amount.sum().idxmax())
orders = orders[~_far]
"""


def test_cleaning_example_runs(run_example, model):
    monthly = "monthly = orders.pivot_table('amount', orders.date.dt.month, 'country', 'sum')"
    for code in ("orders.duplicated().sum()", CLEAN, TRIM, monthly):
        model.queue_replies(python_reply(code), text_reply("Done."))
    output_text = run_example("02_cleaning", "--apply always")
    checks = [line.endswith("off by 0.00") for line in output_text.splitlines() if " rows, revenue " in line]
    assert checks == [True, False, True]
    assert "2,060 → 2,000 rows" in output_text and "mostly wholesale" in output_text


FAMILIES = {
    "logistic": "pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression())",
    "forest": "ensemble.RandomForestClassifier(10, random_state=0)",
    "boosting": "ensemble.HistGradientBoostingClassifier(max_iter=5)",
}
SKLEARN = """
from sklearn import ensemble, linear_model, pipeline, preprocessing
from sklearn.model_selection import cross_val_score
"""


def test_model_comparison_example_runs(run_example, model, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Threads that spin are very slow on shared cores.
    remaining_replies = [
        python_reply(
            f"import pandas as pd\nscores = pd.DataFrame(dict({', '.join(f'{f}={f}' for f in FAMILIES)}))"
        ),
        text_reply("Done."),
        python_reply(f"{SKLEARN}scores.plot()\nbest_model = {FAMILIES['logistic']}.fit(X_train, y_train)"),
        text_reply("Done."),
    ]

    def build_reply(body):
        family = next((name for name in FAMILIES if f"Tune {name}" in json.dumps(body["messages"][0])), None)
        if family is None:
            return remaining_replies.pop(0)
        score = f"cross_val_score({FAMILIES[family]}, X_train, y_train, cv=folds, scoring='roc_auc')"
        return (
            python_reply(f"{SKLEARN}{family} = {score}")
            if len(body["messages"]) == 1
            else text_reply("Done.")
        )

    model.queue_replies(tool_reply("spawn_workers", tasks=[f"Tune {name}" for name in FAMILIES]))
    model.responder = build_reply
    output_text = run_example("03_comparing_models")
    assert "Worker 3 · done" in output_text and "Test ROC AUC: 0.9" in output_text


UPKEEP = """
upkeep = pd.read_sql('''select machine_id, age_years, count(cost) as repairs, total(cost) as total_cost
    from machines left join repairs using (machine_id) group by machine_id''', db)
"""
TEMPERATURES = """
_means = readings[readings.celsius > -273].groupby('machine_id').celsius.mean().compute()
temperatures = _means.rename('mean_celsius').reset_index()
"""
RATE = """
from sklearn.linear_model import PoissonRegressor
_both = upkeep.merge(temperatures)
_fit = PoissonRegressor(alpha=0, solver='newton-cholesky')
_fit.fit(_both[['mean_celsius', 'age_years']], _both.repairs)
print(len(_both), 'machines,', (_both.repairs == 0).any(), abs(_fit.coef_[0] - 0.07) < 0.035)
"""


def test_database_and_dask_example_runs(run_example, model):
    for step in (kernel_reply(UPKEEP), kernel_reply(TEMPERATURES), python_reply(RATE)):
        model.queue_replies(step, text_reply("Done."))
    assert "60 machines, True True" in run_example("04_database_and_dask", "--trust")
    assert "age_years" in json.dumps(model.requests[0]["messages"])


def test_library_example_runs(run_example, model):
    median = (
        "import pandas as pd\npd.read_csv('tickets.csv').groupby('team').hours_to_close.median().idxmax()"
    )
    model.queue_replies(python_reply(median), text_reply("The slowest is returns."))
    model.queue_replies(
        python_reply("late = (tickets.hours_to_close > 24).groupby(tickets.team).mean()"), text_reply("Done.")
    )
    model.queue_replies(tool_reply("slowest", count=3), text_reply("Those three."))
    model.queue_replies(tool_reply("slowest", count=1), text_reply("That one."), text_reply("Several days."))
    output_text = run_example("05_library")
    assert all(text in output_text for text in ("The slowest is returns.", "['slowest']", "Several days."))
    agent_request, chat_request = (json.dumps(model.requests[index]["messages"]) for index in (5, -1))
    assert (
        agent_request.count(",billing,") == 3
        and ",returns," not in agent_request
        and "That one." in chat_request
    )
