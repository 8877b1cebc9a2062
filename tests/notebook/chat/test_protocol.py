"""Tests of the Python side of the chat protocol. The view is tested against the same fixtures."""

import json
import random
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from jupyter_opendatasci.errors import ConfigError
from jupyter_opendatasci.messages import MAX_PROMPT_CHARACTERS
from jupyter_opendatasci.notebook.chat import protocol
from tests.support.memory_limit import limit_memory

CLIENT_MESSAGES, SERVER_MESSAGES = (
    json.loads((Path(__file__).parent / "protocol" / name).read_text(encoding="utf-8"))
    for name in ("client_messages.json", "server_messages.json")
)
FUZZ_VALUES = [
    None,
    True,
    -1,
    1e400,
    10**30,
    "",
    "\0",
    "\ud800",
    "hello",
    "x" * 20_000,
    [],
    [[]],
    {},
    {1: 2},
    b"",
]


def test_fixtures_cover_and_round_trip_every_client_message():
    parsed = [protocol.parse_client_message(request) for request in CLIENT_MESSAGES]
    assert {type(request) for request in parsed} == set(get_args(protocol.ClientMessage))
    assert msgspec.to_builtins(parsed) == CLIENT_MESSAGES


def test_fixtures_cover_and_round_trip_every_server_message_and_part():
    messages = msgspec.convert(SERVER_MESSAGES, list[protocol.ServerMessage])
    patches = [
        patch for message in messages if isinstance(message, protocol.Update) for patch in message.patches
    ]
    assert {type(message) for message in messages} == set(get_args(protocol.ServerMessage))
    assert {type(part) for patch in patches for part in patch.parts} == set(get_args(protocol.Part))
    assert msgspec.to_builtins(messages) == SERVER_MESSAGES


@limit_memory()
def test_fuzzed_client_message_is_rejected_or_valid():
    rng, rejected_count = random.Random(4), 0
    for _ in range(5_000):
        message = dict(rng.choice(CLIENT_MESSAGES))
        for _ in range(rng.randint(1, 3)):
            name = rng.choice([*message, "type", "text", "extra"])
            message[name] = rng.choice([*FUZZ_VALUES, rng.choice(CLIENT_MESSAGES)["type"], message.copy()])
            if rng.random() < 0.2:
                del message[name]
        try:
            request = protocol.parse_client_message(
                rng.choice(FUZZ_VALUES) if rng.random() < 0.02 else message
            )
        except ConfigError as error:
            rejected_count += 1
            assert len(str(error).encode()) < 1_000
        else:
            assert msgspec.json.decode(msgspec.json.encode(request), type=protocol.ClientMessage) == request
    assert 1_000 < rejected_count < 5_000


def test_prompt_above_the_length_limit_is_rejected():
    protocol.parse_client_message({"type": "prompt", "text": "x" * MAX_PROMPT_CHARACTERS})
    with pytest.raises(ConfigError, match="length"):
        protocol.parse_client_message({"type": "prompt", "text": "x" * (MAX_PROMPT_CHARACTERS + 1)})
