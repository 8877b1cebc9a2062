"""Random sequences of turns, user edits, undo and reruns in a real kernel, against a model.

Two variables and a file each hold a list of tags. Every turn and every edit adds its own tag, so
the contents show exactly whose changes are applied.
"""

import itertools
import json
import os
import random
from dataclasses import dataclass, field

import pytest

from tests.notebook.helpers import get_card
from tests.support.fake_server import python_reply, text_reply

FILE = "tags.txt"
KEYS = ("x", "y", FILE)
APPENDING_CELLS = {"a": ["x"], "b": ["x", FILE], "c": ["y"], "d": [FILE], "e": ["x", "y"]}
ASSIGNING_CELLS = {"f": ["x"], "g": [FILE]}
STEP_COUNT = 30
SEED_COUNT = int(os.environ.get("UNDO_SEED_COUNT", "2"))


def build_code(key, tag, *, assign):
    if key == FILE:
        return f"with open({FILE!r}, {'w' if assign else 'a'!r}) as _file: _ = _file.write(' {tag}')"
    return f"{key} = [{tag!r}]" if assign else f"{key} = {key} + [{tag!r}]"


@dataclass
class ModelTurn:
    tag: str
    keys: list
    prompt: str
    cell: object = None
    is_undone: bool = False
    user_assigned: set = field(default_factory=set)
    """The keys that the user has assigned since the turn was first applied."""


class StateMachine:
    """With `assigns`, turns and edits can also discard a list, and only the invariants are checked."""

    def __init__(self, kernel, server, seed, assigns):
        self.kernel, self.random, self.assigns = kernel, random.Random(seed), assigns
        self.cells = APPENDING_CELLS | (ASSIGNING_CELLS if assigns else {})
        self.expected = {key: ["start"] for key in KEYS}
        self.turns, self.trace, self.counter, self.code = {}, [], itertools.count(), ""
        server.responder = self.get_reply
        kernel.run("\n".join(build_code(key, "start", assign=True) for key in KEYS))

    def get_reply(self, body):
        code, self.code = self.code, ""
        return python_reply(code) if code else text_reply("Done.")

    def run_step(self):
        cell_id = self.random.choice(list(self.cells))
        turn = self.turns.get(cell_id)
        action = self.random.choice(["edit", "undo", "undo", "replay", "replay", "fresh", "new prompt"])
        if action == "edit":
            self.edit_value()
        elif turn and action == "undo":
            self.undo_turn(turn)
        elif turn and not turn.is_undone and action == "replay":
            self.replay_cell(cell_id, turn)
        else:
            self.ask_model(cell_id, turn, fresh=action == "fresh")

    def edit_value(self):
        key, tag = self.random.choice(KEYS), f"user{next(self.counter)}"
        assign = self.assigns and self.random.random() < 0.5
        self.trace.append(build_code(key, tag, assign=assign))
        self.kernel.run(self.trace[-1])
        self.expected[key].append(tag)
        for turn in self.turns.values() if assign else ():
            turn.user_assigned.add(key)

    def undo_turn(self, turn):
        self.trace.append(f"undo {turn.tag}")
        turn_id, _ = get_card(turn.cell)
        if not turn_id:  # A replay that changes nothing shows no card.
            return
        self.kernel.run(f"%agent undo {turn_id}", answers=["Undo anyway"])
        removed = self.remove_tag(turn.tag)
        for other in self.turns.values():
            is_shown_undone = get_card(other.cell)[1].startswith("Undone")
            other.is_undone |= other is turn or (is_shown_undone if self.assigns else other.tag in removed)

    def replay_cell(self, cell_id, turn):
        self.trace.append(f"replay {turn.tag}")
        source = f"%%agent --apply always\n{turn.prompt}"
        cell = self.kernel.run(source, cell_id=cell_id, answers=["Skip"])
        if "replayed with no model call" not in cell.text:  # It had no card that could show its undo.
            assert not get_card(turn.cell)[0], self.trace
            turn.is_undone = True
        turn.cell = cell
        for key in turn.keys:
            if turn.tag not in self.expected[key]:
                self.expected[key].append(turn.tag)

    def ask_model(self, cell_id, old, *, fresh):
        tag = f"{cell_id}{next(self.counter)}"
        turn = ModelTurn(tag, self.cells[cell_id], old.prompt if old and fresh else f"Add {tag}")
        self.trace.append(f"ask {tag}, {fresh=}")
        self.code = "\n".join(build_code(key, tag, assign=cell_id in ASSIGNING_CELLS) for key in turn.keys)
        source = f"%%agent --apply always{' --fresh' * fresh}\n{turn.prompt}"
        turn.cell = self.kernel.run(source, cell_id=cell_id, answers=["Undo first"])
        self.turns[cell_id] = turn
        if old:
            self.remove_tag(old.tag)
        for key in turn.keys:
            self.expected[key].append(tag)

    def remove_tag(self, tag):
        """Truncate each list at `tag`, and at every tag that this removes. Return the removed tags."""
        removed = set()
        for key in KEYS:
            if tag in (tags := self.expected[key]):
                removed.update(tags[tags.index(tag) :])
                del tags[tags.index(tag) :]
        return removed.union(*map(self.remove_tag, removed))

    def check_state(self):
        values = self.kernel.evaluate(f"__import__('json').dumps([x, y, open({FILE!r}).read().split()])")
        actual = dict(zip(KEYS, json.loads(values), strict=True))
        context = "\n".join([*self.trace, str(actual)])
        assert self.assigns or actual == self.expected, context
        for key, tags in actual.items():
            assert len(set(tags)) == len(tags), f"applied twice to {key}:\n{context}"
        for turn in self.turns.values():
            self.check_card(turn, actual, context)

    def check_card(self, turn, actual, context):
        _, card = get_card(turn.cell)
        context = f"{context}\nthe card of {turn.tag}: {card}"
        assert not card or card.startswith("Undone") == turn.is_undone, context
        warnings = "".join(line for line in card.splitlines() if "Warning:" in line)
        for key in (key for key in turn.keys if f"  {key} (" in card):
            tags = actual[key]
            if turn.is_undone or f" {key}" in warnings:
                # Undo restores a value that the user wrote as it was, whatever the user built it from.
                edits = [i for i, tag in enumerate(tags) if self.assigns and tag.startswith("user")]
                assert turn.tag not in tags[max(edits, default=0) :], context
            elif key not in turn.user_assigned and turn.tag[0] in APPENDING_CELLS:
                assert turn.tag in tags, context


@pytest.mark.parametrize("assigns", [False, True])
@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_cards_match_variables_and_files_after_every_step(kernel, server, seed, assigns):
    machine = StateMachine(kernel, server, seed, assigns)
    for _ in range(STEP_COUNT):
        machine.run_step()
        machine.check_state()
