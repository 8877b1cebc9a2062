"""Tests `decode` with payloads that `encode` did not produce."""

import os
import random
import struct
import sys
import tempfile
import warnings

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jupyter_opendatasci.errors import WorkspaceError
from jupyter_opendatasci.serialization.codec import decode, encode
from jupyter_opendatasci.values.fingerprint import try_fingerprint
from tests.support.memory_limit import limit_memory
from tests.values.samples import SAMPLES, decode_bytes

HEADER = struct.Struct("<8sQ")
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 24))


def add_header(tree, data=b""):
    return HEADER.pack(b"odsdata1", len(tree)) + tree + data


def build_payload(root, data=b"", shared=()):
    return add_header(msgspec.msgpack.encode([root, shared]), data)


def split_payload(value):
    payload = b"".join(encode(value))
    end = HEADER.size + HEADER.unpack_from(payload)[1]
    return msgspec.msgpack.decode(payload[HEADER.size : end]), payload[end:]


def build_array_node(dtype, length, span):
    return ["arrays.raw", ["arrays.dtype", dtype], [length], False, span]


def build_arrow_payload(table, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write(table)
    data = sink.getvalue().to_pybytes()
    return build_payload(["arrow.table", [0, len(data)]], data)


def patch_payload(value, old, new):
    payload = b"".join(encode(value))
    assert payload.count(old) == 1
    return payload.replace(old, new)


def build_invalid_payloads():
    from scipy import sparse

    extension_field = pa.field("a", pa.int8(), metadata={"ARROW:extension:name": "arrow.py_extension_type"})
    chain = [["py.tuple", []]] + [["py.tuple", [["shared", n]] * 2] for n in range(60)]
    deep = ["py.list", []]
    for _ in range(150):
        deep = ["py.list", [deep]]
    codes = bytes([2, 1, 0, 1, 2, 2, 1])
    return {
        "empty": b"",
        "pickle": b"\x80\x04K\x01." * 9,
        "truncated": b"".join(encode(np.arange(9)))[:-1],
        "trailing bytes": build_payload(1, b"x"),
        "unknown module": build_payload(["this.s"]),
        "unknown reader": build_payload(["py.__class__"]),
        "map": build_payload({"a": 1}),
        "too deep": build_payload(deep),
        "oversized list length": add_header(b"\x92\xdd\xff\xff\xff\xff"),
        "self-reference": build_payload(["shared", 0], shared=[["py.list", [["shared", 0]]]]),
        "exponential hash": build_payload(["py.set", [["shared", 60]]], shared=chain),
        "pointers": build_payload(build_array_node("|O", 1, [0, 8]), b"A" * 8),
        "pointer scalar": build_payload(["arrays.scalar", ["arrays.dtype", "|O"], b"A" * 8]),
        "oversized array length": build_payload(build_array_node("<f8", 2**40, [0, 2**43])),
        "buffer used twice": build_payload(["py.list", [["py.bytes", [0, 4]]] * 2], b"abcd"),
        "boolean of 2": build_payload(build_array_node("|b1", 1, [0, 1]), b"\2"),
        "invalid code point": build_payload(build_array_node("<U1", 1, [0, 4]), b"\xff" * 4),
        "category code": patch_payload(
            pd.Categorical.from_codes(list(codes), list("abc")), codes, b"\x09" * 7
        ),
        "level code": patch_payload(pd.MultiIndex([list("abc")], [list(codes)]), codes, b"\x09" * 7),
        "sparse column": patch_payload(
            sparse.csr_array(np.eye(1, 99, 77)), struct.pack("<i", 77), b"\xff\xff\0\0"
        ),
        "zone path traversal": build_payload(["timezones.named", "../../../etc/localtime"]),
        "zone by path": build_payload(["timezones.dateutil", "named", "/usr/share/zoneinfo/UTC"]),
        "zone as text": build_payload(["pd.timestamp", 0, "s", "dateutil//usr/share/zoneinfo/UTC"]),
        "Arrow zone": build_arrow_payload(
            pa.table([pa.array([1], pa.timestamp("s", "dateutil//etc/localtime"))], ["a"])
        ),
        "Arrow extension": build_arrow_payload(pa.table([[1]], schema=pa.schema([extension_field]))),
        "Arrow compression": build_arrow_payload(pa.table({"a": np.zeros(10)}), compression="zstd"),
        "Arrow nulls": build_arrow_payload(
            pa.table([pa.Array.from_buffers(pa.null(), 2**30, [None])], ["a"])
        ),
        "Arrow text": patch_payload(pa.array(["valid"]), b"valid", b"\xff" * 5),
    }


def test_payload_builders_produce_valid_payloads():
    assert decode_bytes(build_payload(build_array_node("|b1", 1, [0, 1]), b"\1")).tolist() == [True]
    assert decode_bytes(build_arrow_payload(pa.table({"a": [1]}))).to_pydict() == {"a": [1]}


@pytest.mark.parametrize("name", (INVALID_PAYLOADS := build_invalid_payloads()))
def test_decode_rejects_invalid_payload(name):
    with pytest.raises(WorkspaceError, match="not valid"):
        decode_bytes(INVALID_PAYLOADS[name])
    assert "this" not in sys.modules


def test_decode_rejects_oversized_sparse_file_before_reading():
    with tempfile.TemporaryFile() as file:
        file.truncate(1 << 43)
        with pytest.raises(WorkspaceError, match="free memory"):
            decode(file.fileno())


def iter_positions(node):
    for index, child in enumerate(node):
        yield node, index
        if isinstance(child, list):
            yield from iter_positions(child)


EDGE_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    7,
    2**31,
    2**62,
    -(2**63),
    1.5,
    "",
    "|O",
    "<M8[D]",
    "|V0",
    ">i8",
    b"",
    [],
]


def mutate_payload(tree, data, rng):
    tree, data = msgspec.msgpack.decode(msgspec.msgpack.encode(tree)), bytearray(data)
    if data and rng.random() < 0.5:
        for _ in range(rng.choice([1, 1, 4])):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 127, 128, 255, rng.randrange(256)])
    else:
        positions = list(iter_positions(tree))
        (node, index), (other, other_index) = rng.choice(positions), rng.choice(positions)
        if rng.random() < 0.5:
            node[index] = rng.choice(EDGE_VALUES)
        else:
            node[index], other[other_index] = msgspec.to_builtins(
                [other[other_index], node[index]], builtin_types=[bytes]
            )
    return add_header(msgspec.msgpack.encode(tree), bytes(data))


@limit_memory()
def test_mutated_payload_is_rejected_or_decodes_to_valid_value():
    rng, outcomes = random.Random(ROUNDS), set()
    for name, value in SAMPLES.items():
        tree, data = split_payload(value)
        for _ in range(ROUNDS):
            with warnings.catch_warnings(action="ignore"):
                try:
                    decoded = decode_bytes(mutate_payload(tree, data, rng))
                except WorkspaceError as error:
                    assert not isinstance(error.__cause__, MemoryError), name
                    outcomes.add("rejected")
                    continue
                # The fingerprint reads every byte and follows every offset.
                assert try_fingerprint(decoded), name
                outcomes.add("loaded")
    assert outcomes == {"rejected", "loaded"}
