import json
import random

import numpy as np
import pytest

from jupyter_opendatasci.workspace.random_generators import (
    GeneratorHistory,
    capture_generators,
    derive_generators,
    set_generators,
)

SEED = "import random; random.seed(0); np.random.seed(0)"
DRAW = "[random.random(), random.gauss(), np.random.rand(), np.random.randn()]"


@pytest.fixture(autouse=True)
def restore_generators():
    states = capture_generators()
    yield
    set_generators(states)


@pytest.fixture
def expected(harness):
    """The first three values of `DRAW` after `SEED`, with the kernel's generators seeded again."""
    harness.run_cell(SEED)
    values = [eval(DRAW, harness.variables) for _ in range(3)]
    harness.run_cell(SEED)
    return values


def test_cells_and_turns_draw_one_sequence(harness, expected):
    harness.run_cell(f"first = {DRAW}")
    harness.run_turn(f"second = {DRAW}")
    harness.run_cell(f"third = {DRAW}")
    assert [harness.variables[name] for name in ("first", "second", "third")] == expected


def test_turn_without_changes_advances_the_generators(harness, expected):
    harness.run_turn(f"print({DRAW})", f"print({DRAW})")
    assert eval(DRAW, harness.variables) == expected[2]


def test_discarded_turn_leaves_no_state(harness, expected):
    harness.propose_turn("random.seed(5); np.random.seed(5)")
    assert harness.get_output(f"print({DRAW})") == str(expected[0])


def test_undo_rewinds_only_generators_unused_since(harness, expected):
    harness.run_turn(f"values = {DRAW}")
    random.seed(7)
    harness.undo_turn()
    assert (random.random(), np.random.rand()) == (random.Random(7).random(), expected[0][2])


def test_apply_keeps_a_seed_that_the_user_set_during_the_turn(harness, expected):
    proposal = harness.propose_turn(f"values = {DRAW}")
    random.seed(7)
    harness.apply_proposal(proposal)
    assert random.random() == random.Random(7).random()


def test_sandbox_follows_another_bit_generator(harness):
    np.random.set_bit_generator(np.random.PCG64(3))
    assert harness.get_output("np.random.rand()") == str(np.random.rand())


def test_worker_draws_its_own_sequence(harness, expected):
    async def draw_in_worker():
        branch = await harness.working_copy.create_branch()
        try:
            return (await branch.run("import random; random.random()", lambda _: None)).execution.outputs
        finally:
            await branch.close()

    harness.begin_turn()
    (output,) = harness.run_sync(draw_in_worker())
    assert float(output.text) == random.Random(f"{harness.turn_id}:1:random").random()
    assert harness.run_step(f"print({DRAW})").text == str(expected[0])


@pytest.mark.parametrize(
    "core", [{"pos": 10**6}, {"pos": -1}, {"key": [1] * 3}, {"key": [0] * 624}, {"key": [2**32] * 624}]
)
def test_invalid_state_from_the_sandbox_is_not_applied(core):
    sent, states = capture_generators(), {name: json.loads(s) for name, s in derive_generators("a").items()}
    received = {name: json.dumps(state | {"state": state["state"] | core}) for name, state in states.items()}
    GeneratorHistory().advance("turn", sent, received)
    assert capture_generators() == sent
