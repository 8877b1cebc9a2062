"""A step behaves like a notebook cell."""

import asyncio
import base64
import io
import os

import pytest
from PIL import Image

from jupyter_opendatasci.errors import SandboxError
from tests.sandbox.helpers import get_output_text, write_files


def summarize_outputs(execution):
    return [(output.kind, output.text) for output in execution.outputs]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = 20\nx + 1", [("result", "21")]),
        ("1 + 1;  # quiet", []),
        ("display('a'); 'b'", [("display", "'a'"), ("result", "'b'")]),
        ("import asyncio\nawait asyncio.sleep(0, 'late')", [("result", "'late'")]),
        ("import asyncio\nasyncio.run(asyncio.sleep(0, 5))", [("result", "5")]),
        ("word = 'hi'\n!echo $word; echo err >&2", [("stdout", "hi\nerr\n")]),
        ("lines = !echo a; echo b\nlines", [("result", "['a', 'b']")]),
        ("%%bash\necho $((6 * 7))", [("stdout", "42\n")]),
        ("%%capture\nprint('hidden')", []),
        ("!echo direct > /dev/stdout", [("stdout", "direct\n")]),
        ("print('\\x1b[31mred\\x1b[0m é')", [("stdout", "red é\n")]),
        ("os.write(1, b'\\xff\\n'); print('\\ud800')", [("stdout", "�\n\\ud800\n")]),
        ("for i in range(500): print(f'\\r{i}', end='')", [("stdout", "499")]),
        ("from IPython.display import Markdown\nMarkdown('**a**')", [("result", "**a**")]),
        (
            "from IPython.display import HTML\nHTML('<style>a{}</style><tr><td>a</td><td>&lt;1</td></tr>b')",
            [("result", "a <1\nb")],
        ),
        (
            "import contextlib, io\nwith contextlib.redirect_stderr(io.StringIO()): pid = os.fork()\n"
            "if pid: os.waitpid(pid, 0); print('parent')",
            [("stdout", "parent\n")],
        ),
    ],
)
async def test_cell_produces_expected_outputs(harness, code, expected):
    execution = await harness.run(code)
    assert (execution.status, summarize_outputs(execution)) == ("ok", expected)


async def test_python_native_and_child_output_preserve_order(harness):
    execution = await harness.run(
        "import ctypes\n"
        "for i in range(30):\n"
        "    print('python', end=' '); ctypes.CDLL(None).printf(b'native\\n'); os.system('echo child')\n"
        "    print('warned', file=sys.stderr); display(i)"
    )
    iteration_outputs = [("stdout", "python native\nchild\n"), ("stderr", "warned\n")]
    assert summarize_outputs(execution) == [
        item for i in range(30) for item in [*iteration_outputs, ("display", str(i))]
    ]
    assert "".join(output.text for output in harness.live_outputs) == get_output_text(execution)


async def test_warnings_go_to_stderr(harness):
    execution = await harness.run("import warnings; warnings.warn('careful')")
    assert execution.outputs[0].kind == "stderr"
    assert "UserWarning: careful" in get_output_text(execution)


async def test_error_preserves_output_and_has_short_traceback(harness):
    execution = await harness.run("import json\ndef parse():\n    json.loads('{')\nprint('before')\nparse()")
    before, error = execution.outputs
    assert (execution.status, execution.error_type, execution.error_line) == ("error", "JSONDecodeError", 5)
    assert (before.text, error.kind) == ("before\n", "error")
    assert error.text.count("  File ") == 3
    assert "json.loads('{')" in error.text
    assert "raw_decode" in error.text
    assert "\x1b" not in error.text


@pytest.mark.parametrize(
    ("code", "error_type", "expected_text"),
    [
        ("x = (", "SyntaxError", "x = ("),
        ("if 1:\nx", "IndentationError", "expected an indented block"),
        ("input('Name?')", "EOFError", "ask_user"),
        ("%no_such_magic", "UsageError", "not found"),
        ("sys.exit(3)", "SystemExit", "3"),
        ("exit()", "SystemExit", "SystemExit"),
        ("def deep(): deep()\ndeep()", "RecursionError", "more frames"),
        ("raise ValueError('x' * 10**7)", "ValueError", "characters left out"),
        ("try: {}['k']\nexcept KeyError: 1 / 0", "ZeroDivisionError", "Caused by KeyError"),
    ],
)
async def test_error_does_not_affect_next_step(harness, code, error_type, expected_text):
    execution = await harness.run(code)
    assert (execution.status, execution.error_type) == ("error", error_type)
    assert expected_text in execution.outputs[-1].text
    assert len(get_output_text(execution)) < 25_000
    assert await harness.evaluate("1 + 1") == 2


async def test_results_and_tracebacks_retain_no_references(harness):
    await harness.run("import weakref, gc\nclass Big: pass\nbig = Big(); reference = weakref.ref(big)\nbig")
    await harness.run("def use(value): 1 / 0\nuse(big)")
    assert await harness.evaluate("del big; gc.collect(); reference() is None")


async def test_output_streams_during_execution(harness):
    step = asyncio.create_task(
        harness.run("import time\nprint('first')\nwhile not os.listdir(): time.sleep(0.01)")
    )
    while not harness.live_outputs:
        await asyncio.sleep(0.01)
    assert (harness.live_outputs[0].text, step.done()) == ("first\n", False)
    (harness.root / "go").touch()
    assert (await step).status == "ok"


async def test_long_output_is_truncated_to_head_and_tail(harness):
    text = get_output_text(await harness.run("print('\\n'.join(f'line {i}' for i in range(200_000)))"))
    assert text.startswith("line 0\nline 1\n")
    assert text.endswith("line 199999\n")
    assert "characters of output left out" in text
    assert len(text) < 110_000
    assert sum(len(output.text) for output in harness.live_outputs) < 110_000


async def test_html_is_sanitised_and_invalid_image_falls_back_to_text(harness):
    execution = await harness.run(
        "display({'text/plain': 't', 'text/html': '<b onclick=\"go()\">b</b><img src=\"//x.invalid/a\">'},"
        " raw=True)\n"
        "display({'text/plain': 'chart', 'text/html': '<div></div><script>draw()</script>'}, raw=True)\n"
        "display({'text/plain': 'not a picture', 'image/png': b'<svg/>'}, raw=True)"
    )
    table, chart, invalid_image = execution.outputs
    assert table.html == "<b>b</b><img>"
    assert (chart.text, chart.html) == ("chart", "")
    assert (invalid_image.text, invalid_image.image) == ("not a picture", None)


async def test_figure_is_emitted_once_downscaled_and_fingerprinted(harness):
    assert not await harness.evaluate("import sys; 'matplotlib' in sys.modules")

    async def draw_figure(code):
        execution = await harness.run(f"import matplotlib.pyplot as plt\n{code};")
        assert (execution.status, execution.refused_directories, execution.files_read) == ("ok", [], [])
        (image,) = [output.image for output in execution.outputs if output.image]
        return image

    small = await draw_figure("plt.bar(['a', 'b'], [1, 0.1 + 0.2]); plt.show()")
    large = await draw_figure(
        "%matplotlib inline\nplt.figure(figsize=(25, 4)); plt.bar(['a', 'b'], [1, 0.3])"
    )
    assert max(Image.open(io.BytesIO(base64.b64decode(large.data))).size) == 1_500
    assert small.data_fingerprint == large.data_fingerprint != ""
    others = ["plt.bar(['a', 'b'], [1, 0.4])", "plt.bar(['a', 'c'], [1, 0.3])"]
    assert (
        len({small.data_fingerprint, *[(await draw_figure(code)).data_fingerprint for code in others]}) == 3
    )
    await harness.sandbox.restart()
    assert await harness.evaluate(
        "import os; any('fontlist' in name for name in os.listdir(os.environ['MPLCONFIGDIR']))"
    )


async def test_scikit_learn_and_multiprocessing_run_in_parallel(harness):
    execution = await harness.run(
        "import multiprocessing, numpy as np\n"
        "with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-1, -2]))\n"
        "from sklearn.model_selection import cross_val_score\n"
        "from sklearn.dummy import DummyRegressor\n"
        "X = np.ones((200_000, 2))\n"  # Large enough for joblib to share it through a file.
        "cross_val_score(DummyRegressor(), X, X[:, 0], cv=2, n_jobs=2).tolist()",
        timeout=150,
    )
    assert summarize_outputs(execution) == [("stdout", "[1, 2]\n"), ("result", "[1.0, 1.0]")]
    assert (execution.refused_directories, execution.files_read, await harness.read_staged_files()) == (
        [],
        [],
        {},
    )


CALLED_MODULE = """
import os, tempfile
from jupyter_opendatasci.sandbox.base import Reply

def echo_value(shell, value, fds):
    return Reply([value, shell.user_ns["x"]], fds)

def raise_error(shell, value, fds):
    raise KeyError(value)

def return_unserializable(shell, value, fds):
    return Reply(object())
"""


async def test_call_round_trips_values_and_descriptors(harness):
    write_files(harness.root, {"called.py": CALLED_MODULE, "data": "content"})
    await harness.run("x = 7")
    large = "é" * 2_000_000
    with open(harness.root / "data") as file:
        reply = await harness.sandbox.call("called:echo_value", large, [file.fileno()] * 450, timeout=30)
    assert reply.value == [large, 7]
    assert [os.pread(fd, 20, 0) for fd in reply.fds] == [b"content"] * 450
    for fd in reply.fds:
        os.close(fd)
    with pytest.raises(SandboxError, match="KeyError: 'why'"):
        await harness.sandbox.call("called:raise_error", "why", timeout=30)
    with pytest.raises(SandboxError, match="TypeError"):
        await harness.sandbox.call("called:return_unserializable", None, timeout=30)
    assert await harness.evaluate("x") == 7


async def test_requests_run_in_order(harness):
    await harness.run("order = []")
    await asyncio.gather(*[harness.run(f"order.append({i})") for i in range(20)])
    assert await harness.evaluate("order") == list(range(20))
