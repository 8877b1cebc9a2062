"""The approval question and the status under partial confinement."""

from pathlib import Path

from tests.notebook.helpers import get_tool_result
from tests.sandbox.helpers import linux_only
from tests.support.fake_server import python_reply, text_reply
from tests.support.kernel_client import Kernel

EMULATE_MIRRORED_WSL = f"""
import runpy
from jupyter_opendatasci.sandbox import process
_emulation = runpy.run_path({str(Path(__file__).parents[1] / "sandbox" / "emulation.py")!r})
process.build_python_command = _emulation["build_command_factory"](
    _emulation["LISTENER_HELD"], _emulation["limit_landlock_abi"](3)
)
%load_ext opendatasci
"""


@linux_only
def test_the_question_and_the_status_name_each_guard(server, tmp_path):
    (tmp_path / ".env").write_text("secret")
    with Kernel(tmp_path, server.env) as kernel:
        kernel.run(EMULATE_MIRRORED_WSL)
        server.queue_replies(
            python_reply("total = 42; open('out.txt', 'w').write('saved')"),
            text_reply("Done."),
            python_reply("print(total, open('out.txt').read()); open('.env')"),
            text_reply("Done."),
        )
        question = kernel.run("%%agent\nSave it", answers=["Allow"]).text
        kernel.run("%%agent\nRead it")
        status = kernel.run("%agent status").text
    assert "networkingMode=nat" in question
    assert "Guards that hold: writes, other directories, secret files, network, other processes." in question
    assert "Guards that fail: signals." in question
    assert "42 saved" in get_tool_result(server)
    assert "PermissionError" in get_tool_result(server)
    assert "PARTLY confined" in status
    assert "network: holds; signals: FAILS" in status
