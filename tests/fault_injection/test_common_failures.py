"""Failures that users report of other notebook assistants, tested through the magic."""

import json
import site
import venv

from tests.notebook.helpers import get_request_text, get_tool_result
from tests.support.fake_server import python_reply, text_reply

from .custom_kernel import CustomKernel


def test_sandbox_uses_the_kernel_environment(server, tmp_path):
    """The front end and `PATH` belong to the tests' environment; the kernel has another."""
    environment, directory = tmp_path / "environment", tmp_path / "work"
    directory.mkdir()
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "only_here.py").write_text("VERSION = 'from the second'")
    (packages / "rest.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")
    server.queue_replies(
        python_reply("import sys, only_here\nprint(only_here.VERSION, sys.prefix)"), text_reply("Done.")
    )
    with CustomKernel([str(environment / "bin/python")], directory, server.env) as kernel:
        kernel.run("%load_ext opendatasci")
        kernel.run("%%agent\nWhich environment?")
    assert get_tool_result(server).strip() == f"from the second {environment}"


def test_wide_table_is_truncated_to_the_budget_with_a_notice(kernel, server):
    kernel.run("genes = pd.DataFrame(__import__('numpy').ones((3, 20_000))).add_prefix('gene_')")
    server.queue_replies(python_reply("print(genes.to_csv())\ngenes"), text_reply("It is wide."))
    kernel.run("%%agent\nDescribe @genes")
    first_request = get_request_text(server, 0)
    assert "20,000 columns" in first_request and "more columns" in first_request and "region" in first_request
    assert "characters" in get_tool_result(server) and len(json.dumps(server.requests[-1])) < 40_000


ACCESS_COUNTER_CODE = """
class Watched(list):
    touches = 0
    def __getattribute__(self, name):
        Watched.touches += 1
        return super().__getattribute__(name)
    def __len__(self):
        Watched.touches += 1
        return 0
watched = Watched()
"""


def test_ordinary_cells_inspect_no_variable(kernel, server):
    kernel.run(ACCESS_COUNTER_CODE)
    server.queue_replies(python_reply("watched"), text_reply("A list."))
    kernel.run("%%agent --apply never\nWhat is @watched?")
    access_count = kernel.evaluate("Watched.touches")
    for _ in range(3):
        kernel.run("df = df.copy()")
    assert kernel.evaluate("Watched.touches") == access_count != "0"
