import copy
import json
from pathlib import Path

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_opendatasci.errors import ThreadError
from jupyter_opendatasci.storage import notebook_format, turn_serializer
from jupyter_opendatasci.storage.notebook_format import (
    KEY,
    StoredTurn,
    merge_entries,
    move_records,
    parse_entries,
    read_notebook,
)
from jupyter_opendatasci.storage.notebook_index import NotebookIndex
from tests.storage.samples import (
    create_entry,
    create_notebook,
    create_turn,
    json_values,
    seeded_settings,
    serialize_turns,
)
from tests.support.memory_limit import limit_memory


def get_turn_keys(notebook):
    return [(turn.prompt, turn.key, turn.is_unsigned) for turn in read_notebook(notebook).get("main", [])]


def test_merge_matches_extension_fixture():
    fixture = json.loads(Path(__file__).with_name("stored_turns.json").read_text())
    entries, _ = parse_entries(fixture["held"])
    merge_entries(entries, parse_entries(fixture["incoming"])[0].values())
    records = notebook_format.serialize_entries(entries.values())["turns"]
    assert [[entry["id"], entry.get("prompt")] for entry in records] == fixture["merged"]


def create_copy(turn_id, second, removed, signature):
    header = {"id": turn_id, "thread": "main", "updated": f"2027-01-01T00:00:0{second}"}
    body = {"created": "2027", "origin": "chat", "prompt": "p", "state": "done", "signature": signature}
    return StoredTurn.from_record(header | ({"removed": True} if removed else body))


@seeded_settings
@given(
    st.lists(
        st.builds(
            create_copy, st.sampled_from("abc"), st.integers(0, 3), st.booleans(), st.sampled_from("xy")
        )
    ),
    st.randoms(),
)
def test_merge_is_commutative_idempotent_and_keeps_latest(copies, random):
    first_merge, second_merge = {}, {}
    merge_entries(first_merge, copies)
    merge_entries(second_merge, random.sample(copies * 2, len(copies) * 2))
    assert notebook_format.serialize_entries(first_merge.values()) == notebook_format.serialize_entries(
        second_merge.values()
    )
    assert all(first_merge[entry.id].updated >= entry.updated for entry in copies)
    assert merge_entries(first_merge, copies) == []


@settings(seeded_settings, max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(["add", "undo", "remove", "sync", "strip"]), st.integers(0, 5))))
def test_stale_tab_neither_restores_nor_loses_turns(actions):
    turns, tabs, expected = NotebookIndex(), [{}, {}, {}], {}

    def sync(tab):
        turns.merge_notebook(tab, [], [])
        merge_entries(tab, turns.get_missing_entries(tab))

    for action, number in [*actions, ("sync", 0), ("sync", 1), ("sync", 2)]:
        selected = (turns.load_thread("main")[number:] or [None])[0]
        if action == "add" or (action == "undo" and selected):
            turn = create_turn() if action == "add" else selected
            turn.state = expected[turn.id] = "done" if action == "add" else "undone"
            turns.save_turn("main", turn)
        elif action == "remove" and selected:
            turns.remove_turns("main", [selected.id])
            del expected[selected.id]
        elif action == "strip":
            turns.strip_turns()
            expected.clear()
            tabs[number % 3].clear()
        elif action == "sync":
            sync(tabs[number % 3])
    for tab in tabs:
        assert {entry.id: entry.record["state"] for entry in tab.values() if not entry.removed} == expected


def test_saving_unchanged_turn_writes_nothing_even_if_unsigned():
    signed, unsigned = (
        create_entry(create_turn()),
        StoredTurn.from_record(create_entry(create_turn(key="c2")).record | {"signature": "theirs"}),
    )
    stored, turns = {signed.id: signed, unsigned.id: unsigned}, NotebookIndex()
    turns.merge_notebook(stored, [], [])
    for turn in turns.load_thread("main"):
        turn.seconds, turn.updated = 9.0, "2030-01-01T00:00:00"
        assert not turns.save_turn("main", turn)
    assert turns.get_missing_entries(stored) == []


def test_change_supersedes_copy_with_future_timestamp():
    future_entry = create_entry(create_turn(updated="2999-01-01T00:00:00.000000+00:00"))
    turns = NotebookIndex()
    turns.merge_notebook({future_entry.id: future_entry}, [], [])
    [turn] = turns.load_thread("main")
    turn.state = "undone"
    turns.save_turn("main", turn)
    assert [
        entry.record["state"] for entry in turns.get_missing_entries({future_entry.id: future_entry})
    ] == ["undone"]
    assert future_entry.create_tombstone().supersedes(future_entry)


def test_running_turn_is_not_written():
    turns = NotebookIndex()
    turns.save_turn("main", create_turn(state="running"))
    assert (len(turns.load_thread("main")), turns.list_threads(), turns.get_missing_entries({})) == (
        1,
        ["main"],
        [],
    )


def test_move_records_moves_outputs_to_metadata_idempotently():
    notebook = create_notebook(
        {"c1": [serialize_turns(create_turn("new", key="#1"))], "c2": []},
        serialize_turns(create_turn("old", key="c2")),
    )
    move_records(notebook)
    nbformat.validate(notebook)
    assert notebook["cells"][0]["outputs"][0]["metadata"] == {}
    assert get_turn_keys(notebook) == [("new", "c1", False), ("old", "c2", False)]
    before = copy.deepcopy(notebook)
    move_records(notebook)
    assert notebook == before


def test_copied_record_belongs_to_original_cell_if_it_exists():
    record = serialize_turns(create_turn("p"))
    assert get_turn_keys(create_notebook({"copy": [record], "c1": [record]})) == [("p", "c1", False)]
    assert get_turn_keys(create_notebook({"copy": [record], "again": [record]})) == [("p", "copy", False)]


def test_latest_completed_turn_of_a_cell_wins():
    first, second, failed = create_turn("first"), create_turn("second"), create_turn("third", state="failed")
    for metadata, output in (first, second), (second, first):
        assert get_turn_keys(
            create_notebook({"c1": [serialize_turns(output)]}, serialize_turns(metadata))
        ) == [("second", "c1", False)]
    assert get_turn_keys(create_notebook({"c1": [serialize_turns(first), serialize_turns(second)]})) == [
        ("second", "c1", False)
    ]
    assert (
        len(get_turn_keys(create_notebook({"c1": [serialize_turns(failed)]}, serialize_turns(second)))) == 2
    )


def test_tombstone_applies_across_metadata_and_outputs():
    entry = create_entry(create_turn())
    assert (
        get_turn_keys(
            create_notebook({"c1": [serialize_turns(entry)]}, serialize_turns(entry.create_tombstone()))
        )
        == []
    )
    assert (
        get_turn_keys(
            create_notebook({"c1": [serialize_turns(entry.create_tombstone())]}, serialize_turns(entry))
        )
        == []
    )


def create_nested_value(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (lambda valid: valid | {"version": 2}, "newer release"),
        (lambda valid: valid | {"version": True}, "damaged"),
        (lambda valid: "<<<<<<< HEAD", "damaged"),
        (lambda valid: valid | {"turns": [valid["turns"][0] | {"state": "new"}]}, r"turn 1.*state"),
        (lambda valid: valid | {"turns": [valid["turns"][0] | {"updated": "9999-12-31"}]}, "out of range"),
        (
            lambda valid: (
                valid | {"turns": [valid["turns"][0] | {"metadata": {"a": create_nested_value(50)}}]}
            ),
            "nested",
        ),
        (lambda valid: valid | {"turns": valid["turns"] * 50_001}, "limit"),
        (lambda valid: valid | {"turns": [valid["turns"][0] | {"error": "x" * 33_000_000}]}, "limit"),
    ],
)
def test_invalid_newer_or_oversized_metadata_raises_and_is_unchanged(corrupt, expected):
    notebook = create_notebook({"c1": [serialize_turns(create_turn())]})
    stored = notebook["metadata"][KEY] = corrupt(serialize_turns(create_turn()))
    with pytest.raises(ThreadError, match=expected):
        move_records(notebook)
    assert notebook["metadata"][KEY] is stored
    assert KEY in notebook["cells"][0]["outputs"][0]["metadata"]


def test_valid_turns_of_corrupt_metadata_are_parsed():
    valid = serialize_turns(create_turn())
    entries, error_text = parse_entries(valid | {"turns": [create_nested_value(100_000), *valid["turns"]]})
    assert len(entries) == 1
    assert "turn 1" in error_text


def list_slots(value):
    for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
        yield value, key
        if isinstance(item, dict | list):
            yield from list_slots(item)


@settings(seeded_settings, max_examples=400)
@given(
    st.lists(
        st.tuples(st.randoms(use_true_random=False), json_values | st.just("\ud800")), min_size=1, max_size=3
    )
)
@limit_memory()
def test_mutated_notebook_is_parsed_or_raises_thread_error(changes):
    notebook = create_notebook(
        {"c1": [serialize_turns(create_turn())]}, serialize_turns(create_turn(key="c2"))
    )
    for random, value in changes:
        container, key = random.choice(list(list_slots(notebook)))
        container[key] = value
    try:
        threads = read_notebook(notebook)
    except ThreadError as error:
        assert "left as" in str(error)
        return
    for name, turns in threads.items():
        for turn in turns:
            assert turn.open_calls == []
            StoredTurn.from_record(turn_serializer.serialize_turn(name, turn))
    move_records(notebook)
    assert read_notebook(notebook) == threads


def test_cell_id_with_surrogate_does_not_adopt_record():
    notebook = create_notebook({"c1": [serialize_turns(create_turn(key="gone"))]})
    notebook["cells"][0]["id"] = "\ud800"
    assert [turn.key for turn in read_notebook(notebook)["main"]] == ["gone"]
