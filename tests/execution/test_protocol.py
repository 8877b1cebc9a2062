"""The host validates each response against the type that its request declares."""

import os

import pytest

from jupyter_opendatasci.errors import SandboxError
from jupyter_opendatasci.execution.protocol import LoadRequest, LoadResponse
from jupyter_opendatasci.sandbox.base import Reply
from jupyter_opendatasci.serialization.blobs import Blob, create_readonly_file

REQUEST = LoadRequest([], [], [], {})


def test_parse_reply_returns_response_and_at_most_max_blobs():
    reply = REQUEST.build_reply(LoadResponse({"key"}), [Blob(b"first"), Blob(b"second")])
    response, blobs = REQUEST.parse_reply(reply, 1)
    assert (response, [blob.read() for blob in blobs]) == (LoadResponse({"key"}), [b"first"])


@pytest.mark.parametrize("value", [None, [{}, []], [{"failed_keys": [1]}, []], [{"failed_keys": []}, [[0]]]])
def test_invalid_reply_raises_and_closes_its_descriptors(value):
    fd = create_readonly_file([])
    with pytest.raises(SandboxError, match="invalid LoadResponse"):
        REQUEST.parse_reply(Reply(value, [fd]), 1)
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(fd)
