"""Tests that the benchmark's comparison cannot hide a difference."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.parity.comparison import CellResult, compare_cell, mark_nondeterministic
from benchmarks.parity.network import is_download
from benchmarks.parity.observations import AgentObservation, Observation, State, Variable
from benchmarks.parity.probes.parity_snapshot import describe_variables


def build_state(**values):
    return State({name: Variable(**fields) for name, fields in describe_variables(values).items()})


def compare(code, before, agent, kernel):
    result = CellResult("notebook", 0, code)
    compare_cell(result, before, agent, kernel)
    return result


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1", "1.0"),
        ("{'a': 1, 'b': 2}", "{'b': 2, 'a': 1}"),
        ("[*range(900), 1]", "[*range(900), 2]"),
        ("np.zeros(4, 'int8')", "np.zeros(4, 'uint8')"),
        ("np.ma.array([1, 2], mask=[0, 1])", "np.ma.array([1, 2], mask=[0, 0])"),
        ("pd.Series([0.3])", "pd.Series([0.1 + 0.2])"),
        ("pd.Series(['a'], index=[1])", "pd.Series(['a'], index=[2])"),
        (
            "pd.DataFrame({'a': pd.Categorical(['x'])})",
            "pd.DataFrame({'a': pd.Categorical(['x'], ['x', 'y'])})",
        ),
        ("pd.date_range('2020', periods=2, tz='UTC')", "pd.date_range('2020', periods=2)"),
        ("np.random.default_rng(0)", "np.random.default_rng(1)"),
        ("lambda x: x + 1", "lambda x: x + 2"),
    ],
)
def test_description_depends_on_content_only(first, second):
    namespace = {"np": np, "pd": pd, "__name__": "__main__"}
    original, copy, other = (build_state(value=eval(code, namespace)) for code in (first, first, second))
    assert original == copy != other


def test_error_does_not_excuse_a_wrong_line_before_it():
    agent = AgentObservation(lines=["10"], error="NameError: x")
    assert compare("", State(), agent, Observation(lines=["50", "done"])).verdict == "different"


def test_failed_undo_is_a_difference():
    after = build_state(x=2)
    agent = AgentObservation(state=after, state_after_undo=after)
    assert compare("x = 2", build_state(x=1), agent, Observation(state=after)).verdict == "different"


def test_control_with_other_inputs_is_no_evidence():
    before, other = build_state(x=1), build_state(x=2)
    kernel, control = Observation(["1"], state=before), Observation(["2"], state=other)
    result = compare(
        "print(x)", before, AgentObservation(["7"], state=before, state_after_undo=before), kernel
    )
    mark_nondeterministic(result, (before, kernel), (other, control))
    assert result.verdict == "different"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("!pip -q install x", True),
        ("data = fetch_openml('x')", True),
        ("pd.read_csv('https://example.invalid/a.csv')", True),
        ("x = 1  #See https://example.invalid", False),
        ("from sklearn.datasets import fetch_openml", False),
    ],
)
def test_is_download(code, expected):
    assert is_download(code) == expected
