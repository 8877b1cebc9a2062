"""The lifetime of a session: what `%load_ext` imports and what `%unload_ext` releases."""

import subprocess
import sys
from contextlib import closing

from tests.notebook.chat.panel import PanelClient
from tests.support.fake_server import python_reply, text_reply
from tests.support.polling import wait_until

CREATE_WEAK_REFERENCES = """
import gc, weakref
from jupyter_opendatasci.notebook.magics import get_session
references = [weakref.ref(get_session(get_ipython())), weakref.ref(get_session(get_ipython()).agent)]
def count_live_references():
    gc.collect()
    return sum(reference() is not None for reference in references)
"""


def test_unloading_frees_the_session_and_its_agent(kernel, server):
    kernel.run(CREATE_WEAK_REFERENCES)
    server.queue_replies(python_reply("total = df.price.sum()"), text_reply("Done."), text_reply("Hello."))
    kernel.run("%%agent\nTotal?")
    with closing(PanelClient(kernel)) as panel:
        panel.send("prompt", text="Hello?")
        panel.wait_for_states("done", "done")
    assert kernel.evaluate("count_live_references()") == "2"
    kernel.run("%unload_ext opendatasci")
    wait_until(lambda: kernel.evaluate("count_live_references()") == "0")


def test_importing_the_magics_defers_the_agent_and_the_views():
    code = "import sys, jupyter_opendatasci.notebook.magics; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    deferred = ["agent", "execution", "workspace", "notebook.display", "notebook.chat.controller"]
    assert [name for name in deferred if f"jupyter_opendatasci.{name}" in modules] == []
