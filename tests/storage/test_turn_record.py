import json
import os
import shutil
import subprocess

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_opendatasci.agent.history import get_context_turns
from jupyter_opendatasci.config import get_cache_directory, get_data_directory
from jupyter_opendatasci.file_cache import FileCache
from jupyter_opendatasci.messages import Message, Question, ToolCall
from jupyter_opendatasci.storage import output_cache, signing
from jupyter_opendatasci.storage.turn_serializer import (
    OMITTED_OUTPUT,
    build_record,
    deserialize_turn,
    serialize_turn,
)
from jupyter_opendatasci.turns import ChatHistoryCompaction, CodeStep
from tests.storage.samples import create_entry, create_turn, json_values, seeded_settings
from tests.support.requirements import require


def test_record_has_code_answers_and_decisions_but_no_data():
    turn = create_turn()
    text = json.dumps(serialize_turn("main", turn))
    assert "PLANTED" not in text
    assert text.count("df.price *= 2") == 1
    loaded = deserialize_turn(json.loads(text))
    assert not loaded.is_unsigned
    assert (loaded.answer, loaded.steps, loaded.decisions) == (turn.answer, turn.steps, turn.decisions)
    assert [loaded.messages[0].content, loaded.messages[2].content] == [turn.prompt, OMITTED_OUTPUT]


def test_record_keeps_ask_user_answer():
    ask_message = Message("assistant", tool_calls=[ToolCall("q", "ask_user", {"question": "Which?"})])
    turn = create_turn(messages=[Message("user", "p"), ask_message, Message("tool", "Net", tool_call_id="q")])
    assert deserialize_turn(serialize_turn("main", turn)).messages[2].content == "Net"


def test_secrets_are_masked_in_record_and_cache():
    turn = create_turn("use sk-ant-abcdefgh1234", code="connect('postgres://u:hunter22@db/x')")
    record = serialize_turn("main", turn)
    output_cache.save_turn(record["signature"], turn)
    stored_text = (
        json.dumps(record) + msgspec.json.encode(output_cache.load_turn(record["signature"])).decode()
    )
    assert "PLANTED" in stored_text
    assert "hunter22" not in stored_text
    assert "abcdefgh1234" not in stored_text


@seeded_settings
@given(st.text(max_size=30), st.text(max_size=30), json_values)
def test_serialisation_round_trip_is_stable(prompt, code, argument):
    turn = create_turn(prompt, code=code, arguments={"more": argument})
    turn.steps.append(CodeStep("call1", code + "#", worker=1))
    record = json.loads(json.dumps(create_entry(turn).record, allow_nan=False))
    loaded = deserialize_turn(record)
    assert not loaded.is_unsigned
    assert build_record("main", loaded) == build_record("main", turn)


def test_signature_survives_javascript_round_trip():
    require(shutil.which("node"), "Node is not installed")
    nested = []
    for _ in range(100):
        nested = [nested]
    values = [
        1.0,
        -0.0,
        1e20,
        1.2345678901234567e20,
        1e21,
        5e-324,
        2**53 + 1,
        float("nan"),
        "\ud83d",
        "😀\u2028",
    ]
    values += [{"10": 1, "2": 2, "__proto__": {"a": 1}}, nested]
    records = [create_entry(create_turn(arguments={"more": value})).record for value in values]
    script = "console.log(JSON.stringify(JSON.parse(require('fs').readFileSync(0, 'utf8'))))"
    output = subprocess.check_output(["node", "-e", script], input=json.dumps(records).encode())
    assert [deserialize_turn(record).is_unsigned for record in json.loads(output)] == [False] * len(values)


def list_leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from list_leaves(item, (*path, key))
    else:
        yield path, value


def test_modifying_any_field_invalidates_approvals():
    record = serialize_turn("main", create_turn(plan="Approved", steps=[CodeStep("call1", "other code")]))
    output_cache.save_turn(record["signature"], create_turn())
    replacements = {
        "state": "undone",
        "origin": "chat",
        "role": "system",
        "target": "file",
        "action": "created",
    }
    for (*parents, name), value in list_leaves(record):
        container = forged = json.loads(json.dumps(record))
        for parent in parents:
            container = container[parent]
        changed = not value if isinstance(value, bool) else value + ("x" if isinstance(value, str) else 1)
        container[name] = replacements.get(name, changed)
        loaded = deserialize_turn(forged)
        assert loaded.is_unsigned, (parents, name)
        assert {decision.kind for decision in loaded.decisions} <= {"ask"}
        assert not loaded.plan
        assert "PLANTED" not in repr(loaded)


def test_other_users_record_is_unsigned_and_not_resumable(monkeypatch, tmp_path):
    turn = create_turn(state="paused", pause=Question("kernel", "k", "Run?", ["Allow", "Deny"], "rm()"))
    del turn.messages[2:]
    record = serialize_turn("main", turn)
    signed = deserialize_turn(record)
    assert (signed.state, signed.pause, len(signed.open_calls)) == ("paused", turn.pause, 1)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    unsigned = deserialize_turn(record)
    assert (unsigned.is_unsigned, unsigned.state, unsigned.pause, unsigned.open_calls) == (
        True,
        "stopped",
        None,
        [],
    )
    assert deserialize_turn(serialize_turn("main", unsigned)).is_unsigned
    assert (get_data_directory() / "signing.secret").stat().st_mode & 0o077 == 0


def test_empty_signing_secret_is_regenerated(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    get_data_directory().mkdir()
    (get_data_directory() / "signing.secret").touch()
    assert signing.is_signed("text", signing.compute_signature("text"))
    assert len((get_data_directory() / "signing.secret").read_bytes()) == 32


messages = st.builds(
    dict,
    role=st.sampled_from(["system", "user", "assistant", "tool"]),
    content=st.sampled_from(["", " ", "words"]),
    tool_call_id=st.sampled_from(["", "a", "b"]),
    tool_calls=st.lists(
        st.builds(dict, id=st.sampled_from(["", "a", "b"]), name=st.just("t"), arguments=st.just({})),
        max_size=3,
    ),
)


@seeded_settings
@given(st.lists(messages, max_size=8))
def test_loaded_messages_are_valid_for_any_stored_messages(stored):
    turn = deserialize_turn(serialize_turn("main", create_turn(steps=[])) | {"messages": stored})
    assert turn.messages[0] == Message("user", turn.prompt)
    assert len({call.id for call in turn.calls} - {""}) == len(turn.calls)
    open_ids = set()
    for message in turn.messages:
        assert message.role != "system"
        assert message.content.strip() or message.tool_calls
        if message.role == "tool":
            open_ids.remove(message.tool_call_id)
        else:
            assert not open_ids
            open_ids = {call.id for call in message.tool_calls}
    assert not open_ids


@pytest.fixture
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return get_cache_directory() / "turns"


def test_output_cache_restores_outputs_and_tolerates_corruption(cache_directory):
    turn = create_turn()
    record = serialize_turn("main", turn)
    output_cache.save_turn(record["signature"], turn)
    assert deserialize_turn(record) == turn
    [file] = cache_directory.iterdir()
    assert file.stat().st_mode & 0o077 == 0
    file.write_text("{")
    assert deserialize_turn(record).messages[2].content == OMITTED_OUTPUT


def test_uncached_summary_does_not_replace_its_turns(cache_directory):
    covered = create_turn()
    turn = create_turn("", messages=[], steps=[], compaction=ChatHistoryCompaction("PLANTED", [covered.id]))
    record = serialize_turn("main", turn)
    assert "PLANTED" not in json.dumps(record)
    assert get_context_turns([covered, deserialize_turn(record)], "full") == [covered]
    output_cache.save_turn(record["signature"], turn)
    assert [
        loaded.compaction for loaded in get_context_turns([covered, deserialize_turn(record)], "full")
    ] == [turn.compaction]


def test_file_cache_evicts_least_recently_used(cache_directory):
    cache = FileCache("turns", max_bytes=35)
    for name in "abc":
        cache.write(name, b"ten bytes.")
    for file in cache_directory.iterdir():
        os.utime(file, (1, 1))
    cache.read("a")
    cache.write("d", b"twice the ten bytes.")
    assert [name for name in "abcd" if cache.read(name)] == ["a", "d"]
