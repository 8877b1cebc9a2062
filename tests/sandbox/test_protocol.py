"""The host handles arbitrary bytes from the guest safely."""

import contextlib
import io
import os
import random
import socket

import msgspec
import pytest
from PIL import Image

from jupyter_opendatasci.sandbox.channel import Channel, FrameError
from jupyter_opendatasci.sandbox.output.collector import (
    MAX_RETAINED_LENGTH,
    OutputCollector,
    strip_terminal_codes,
)
from jupyter_opendatasci.sandbox.output.images import validate_image
from jupyter_opendatasci.sandbox.protocol import (
    CallRequest,
    CallResponse,
    DisplayMessage,
    ExecuteRequest,
    ExecuteResponse,
    StartResponse,
    parse_frame,
)
from tests.sandbox.helpers import get_output_text
from tests.support.memory_limit import limit_memory


def encode_image(kind, size=(8, 5)):
    Image.new("RGB", size).save(file := io.BytesIO(), kind)
    return file.getvalue()


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        chunk = rng.choice([rng.randbytes(2), b"", b"[" * 5_000, b'"', b"9" * 5_000, b"\\ud800", b"null"])
        data[start : start + rng.randint(0, 4)] = chunk
    return bytes(data)


@limit_memory()
def test_mutated_frames_are_parsed_or_rejected():
    rng = random.Random(1)
    samples = [
        StartResponse({"network": True}),
        ExecuteResponse("KeyError", 3, "Traceback", ("/a",), ("/b",)),
        CallResponse({"a": [1, 2.5, None, "x"]}),
        DisplayMessage("display", "text", "<b>x</b>", encode_image("PNG"), "abc"),
    ]
    results = set()
    for _ in range(4_000):
        sample = rng.choice(samples)
        body = msgspec.json.encode(sample)
        raw_bytes = mutate_bytes(rng, len(body).to_bytes(4) + body)
        if rng.random() < 0.8:
            raw_bytes = len(raw_bytes[4:]).to_bytes(4) + raw_bytes[4:]
        host_socket, guest_socket = socket.socketpair()
        with contextlib.closing(Channel(host_socket)) as channel:
            with guest_socket:
                guest_socket.sendall(raw_bytes[:8_000])
            try:
                while (frame := channel.read_chunk()) is None:
                    pass
                results.add(type(parse_frame(type(sample), *frame)))
            except (FrameError, EOFError) as error:
                results.add(type(error))
    assert results == {StartResponse, ExecuteResponse, CallResponse, DisplayMessage, FrameError, EOFError}


def test_request_preserves_surrogates_and_non_finite_floats():
    request = CallRequest("module:name", ["caf\udce9.csv", float("inf")])
    host_socket, guest_socket = socket.socketpair()
    with host_socket, guest_socket:
        Channel(host_socket).send(request)
        assert Channel(guest_socket).receive(ExecuteRequest | CallRequest) == (request, [])


def test_deep_nesting_is_rejected():
    with pytest.raises(FrameError):
        parse_frame(CallResponse, b'{"value":' + b"[" * 10**6 + b"]" * 10**6 + b"}")


def test_descriptors_must_be_readable_regular_files(tmp_path):
    (file := tmp_path / "file").touch()
    fds = [*os.pipe(), os.open(tmp_path, os.O_RDONLY), os.open(file, os.O_WRONLY), os.open(os.devnull, 0)]
    for fd in [*fds, os.open(file, getattr(os, "O_PATH", os.O_WRONLY))]:
        with pytest.raises(FrameError, match="not a readable file"):
            parse_frame(CallResponse, b"{}", [fd])
        os.close(fd)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_truncated_and_oversized_images_are_rejected(kind):
    rng, encoded = random.Random(2), encode_image(kind)
    assert validate_image(encoded).media_type == f"image/{kind.lower()}"
    assert validate_image(encode_image(kind, (1_501, 2))) is None
    assert not any(validate_image(encoded[:end]) for end in range(len(encoded)))
    assert None in [validate_image(mutate_bytes(rng, encoded)) for _ in range(2_000)]


@pytest.mark.parametrize("seed", range(20))
def test_output_is_independent_of_chunk_boundaries(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["a", "é", "漢", "\n", "\r", "\r\n", " ", "\x1b[1mb"], k=2_000))
    collector, data = OutputCollector(), io.BytesIO(text.encode())
    while chunk := data.read(rng.randint(1, 9)):
        collector.write_stream("stdout", chunk)
    assert [output.text for output in collector.finish()] == [strip_terminal_codes(text)]


def test_retained_output_is_bounded_for_random_input():
    rng, collector = random.Random(3), OutputCollector()
    line = msgspec.json.encode(DisplayMessage("display", "t" * 300, "<p>x</p>", encode_image("PNG"))) + b"\n"
    for _ in range(1_500):
        collector.write_stream(rng.choice(["stdout", "stderr"]), rng.randbytes(rng.choice([1, 100, 5_000])))
        collector.write_display(rng.choice([line, mutate_bytes(rng, line)]))
    outputs = collector.finish("the end")
    assert outputs[-1].text == "the end"
    assert sum(len(output.text) for output in outputs) < 3 * MAX_RETAINED_LENGTH
    assert 0 < sum(output.image is not None for output in outputs) < 40


@pytest.mark.parametrize("raw_bytes", [b"\xff\xff\xff\xff", b"\0\0\0\2[]"])
async def test_protocol_violation_kills_guest(harness, raw_bytes):
    execution = await harness.run(
        "import gc, time\n"
        "(host,) = [o for o in gc.get_objects() if type(o).__name__ == 'Channel' and o.socket.fileno() > 0]\n"
        f"host.socket.send({raw_bytes!r}); time.sleep(60)"
    )
    assert (execution.status, harness.sandbox.alive) == ("crashed", False)
    assert get_output_text(execution).startswith("The sandbox sent a message")
