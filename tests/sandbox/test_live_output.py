import functools

import pytest

from jupyter_opendatasci.messages import Output
from jupyter_opendatasci.sandbox.output.live import append_live_output


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([("stderr", "10%\r"), ("stderr", "20%\r")], [("stderr", "20%\r")]),
        ([("stdout", "start\n10%\r"), ("stdout", "20%\r100%\n")], [("stdout", "start\n100%\n")]),
        (
            [("stderr", "10%\r"), ("stdout", "epoch 1\n"), ("stderr", "20%\r")],
            [("stdout", "epoch 1\n"), ("stderr", "20%\r")],
        ),
    ],
)
def test_progress_bar_is_redrawn_in_place(writes, expected):
    outputs = functools.reduce(append_live_output, (Output(*write) for write in writes), [])
    assert [(output.kind, output.text) for output in outputs] == expected
