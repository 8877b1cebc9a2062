"""Checks seeded sequences of the user's edits and the agent's steps against plain execution."""

import contextlib
import io
import random

import pytest

from benchmarks.parity.probes.parity_snapshot import describe_variables

SETUP = """
import random
import numpy as np, pandas as pd
random.seed(0); np.random.seed(0)
RATE = 2
train = pd.DataFrame({"x": [1.0, 2.0, 3.0, 4.0], "group": list("abab")})
test = train.iloc[:2].copy()
tables = {"train": train, "test": test}
left, right = np.arange(6.0), np.ones(6)
log = []
class Account:
    def __init__(self): self.balance = 0
    def deposit(self, amount): self.balance += amount * RATE
account = Account()
def scale(value): return value * RATE
"""
STATEMENTS = [
    "RATE = {n}",
    "{frame}['x'] = scale({frame}['x'])",
    "{frame}.loc[0, 'x'] = {n}",
    "{frame}['c{n}'] = np.random.rand(len({frame}))",
    "{frame} = {frame}.sample(frac=1).reset_index(drop=True)",
    "{frame} = {other_frame}",
    "{frame} = {other_frame}.copy()",
    "tables['{frame}'] = {other_frame}",
    "tables['{frame}']['x'] += {n}",
    "{array} += {n}",
    "{array}[{n}] = random.random()",
    "{array} = {other_array}",
    "{array} = scale({other_array})",
    "np.random.shuffle({array})",
    "np.random.seed({n})",
    "log.append(float({array}.sum()))",
    "account.deposit({n})",
    "print({frame}.groupby('group')['x'].sum().to_dict(), account.balance)",
    "print(tables['{frame}'] is {other_frame}, left is right)",
    "print(scale({array}).tolist(), random.random(), log)",
]
ACTION_WEIGHTS = {"cell": 4, "apply": 5, "decline": 1, "undo": 1}
ACTION_COUNT = 25


def generate_actions(generator):
    for action in generator.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()), k=ACTION_COUNT):
        statements = []
        for template in generator.choices(STATEMENTS, k=generator.randint(1, 3)):
            frames, arrays = (
                generator.choices(["train", "test"], k=2),
                generator.choices(["left", "right"], k=2),
            )
            names = dict(zip(["frame", "other_frame", "array", "other_array"], frames + arrays, strict=True))
            statements.append(template.format(n=generator.randint(1, 5), **names))
        if action == "undo":  # Only a turn that changed something can be undone.
            statements.append("log.append('undone')")
        yield action, statements


def execute_plainly(statements, namespace):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec("\n".join(statements), namespace)
    return output.getvalue().splitlines()


def execute_with_agent(action, statements, harness):
    if action == "cell":
        return execute_plainly(statements, harness.variables)
    harness.begin_turn()
    lines = [line for code in statements for line in harness.run_step(code + ";").text.splitlines()]
    proposal = harness.propose_changes()
    if action != "decline":
        harness.apply_proposal(proposal)
    if action == "undo":
        harness.undo_turn()
    return lines if action == "apply" else []


def describe_namespace(namespace):
    return {name: fields["description"] for name, fields in describe_variables(namespace).items()}


@pytest.mark.parametrize("seed", range(4))
def test_sequence_matches_plain_execution(harness, seed):
    actions = list(generate_actions(random.Random(seed)))
    # Both executions use this process's global generators, so one ends before the other starts.
    namespace, expected = {"__name__": "__main__"}, []
    exec(SETUP, namespace)
    for action, statements in actions:
        lines = execute_plainly(statements, namespace) if action in ("cell", "apply") else []
        expected.append((lines, describe_namespace(namespace)))
    harness.run_cell(SETUP)
    for index, (action, statements) in enumerate(actions):
        lines = execute_with_agent(action, statements, harness)
        history = "\n".join(map(str, actions[: index + 1]))
        assert (lines, describe_namespace(harness.variables)) == expected[index], history
