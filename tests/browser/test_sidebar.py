import json
import sys
import threading

import pytest
from playwright.sync_api import expect

from tests.support.fake_server import parallel_reply, text_reply, tool_reply
from tests.support.polling import wait_until

pytestmark = pytest.mark.browser
IS_PACKAGE_LOADED = "'jupyter_opendatasci' in __import__('sys').modules"
LISTENING_PORTS = (
    "sorted(c.laddr.port for c in __import__('psutil').Process().net_connections() if c.status == 'LISTEN')"
)


def install_kernel(lab, name, language="python", setup_code=""):
    directory = lab.server.data / "kernels" / name
    directory.mkdir(parents=True, exist_ok=True)
    launch_code = f"{setup_code}\nfrom ipykernel import kernelapp; kernelapp.launch_new_instance()"
    spec = {"argv": [sys.executable, "-c", launch_code, "-f", "{connection_file}"], "language": language}
    (directory / "kernel.json").write_text(json.dumps(spec | {"display_name": name}))


def test_sidebar_loads_silently_and_turns_stay_in_their_notebook(lab):
    first = lab.open(["%load_ext opendatasci"], name="first.ipynb")
    assert first.evaluate(IS_PACKAGE_LOADED) == "False"
    names, kernel_ports = first.evaluate("sorted(globals())"), first.evaluate(LISTENING_PORTS)
    first.page.locator(".jp-SideBar [title=OpenDataSci]").click()
    expect(first.sidebar.locator("textarea")).to_be_visible()
    assert first.evaluate("sorted(globals())") == names
    first.run(0)
    assert first.evaluate_js("return panel.model.cells.get(0).toJSON()")["execution_count"] == 1
    expect(first.get_output(0)).to_be_empty()

    gate = threading.Event()
    lab.model.queue_replies(
        parallel_reply(tool_reply("propose_cell", source="print('new')"), text="Let me add it.", gate=gate),
        text_reply("Added."),
    )
    first.send_message("Add a cell")
    expect(first.sidebar).to_contain_text("Add a cell")
    second = lab.open_in_same_page(first, lab.write(["other = 1"], name="second.ipynb"))
    expect(second.sidebar).to_contain_text("second.ipynb")
    expect(second.sidebar.get_by_text("Add a cell")).to_be_hidden()
    gate.set()
    lab.open_in_same_page(second, first.path).sidebar.get_by_role("button", name="Accept").click()
    lab.open_in_same_page(first, second.path)
    expect(second.sidebar).to_contain_text("Added.")
    assert (second.sources, second.threads) == (["other = 1"], None)
    assert lab.open_in_same_page(second, first.path).sources == ["%load_ext opendatasci", "print('new')"]
    wait_until(
        lambda: first.evaluate(LISTENING_PORTS) == kernel_ports
    )  # The sandbox's self-test listens on a port at startup.

    first.restart_kernel()
    lab.model.queue_replies(text_reply("Back again."))
    first.send_message("Are you there?")
    expect(first.sidebar).to_contain_text("Back again.")
    assert "Add a cell" in str(lab.model.requests[-1]["messages"])

    first.evaluate_js("[...app.shell.widgets('main')].forEach(widget => widget.dispose())")
    expect(first.sidebar).to_contain_text("No notebook is open")
    expect(first.sidebar.locator("textarea")).to_have_count(0)


def test_sidebar_reports_an_unusable_kernel(lab):
    install_kernel(lab, "bare", setup_code="import sys; sys.modules['jupyter_opendatasci'] = None")
    install_kernel(lab, "r-like", language="R")
    notebook = lab.open(["1"], kernel="bare")
    expect(notebook.show_sidebar()).to_contain_text("lacks the package jupyter-opendatasci")
    notebook.evaluate("__import__('sys').modules.pop('jupyter_opendatasci')")
    notebook.sidebar.get_by_role("button", name="Try again").click()
    expect(notebook.sidebar.locator("textarea")).to_be_visible()

    notebook.evaluate_js("await panel.sessionContext.changeKernel({name: 'r-like'})")
    expect(notebook.sidebar).to_contain_text("This notebook runs R.")
    assert notebook.wait_until_ready().evaluate(IS_PACKAGE_LOADED) == "False"
    notebook.evaluate_js("await panel.sessionContext.shutdown()")
    expect(notebook.sidebar).to_contain_text("No kernel")


def test_sidebar_works_in_notebook_7(lab):
    lab.model.queue_replies(text_reply("It divides by zero."))
    notebook = lab.open(["1 / 0"], app="notebook")
    assert notebook.evaluate(IS_PACKAGE_LOADED) == "False"
    notebook.run(0)
    notebook.get_cell(0).get_by_role("button", name="Fix with agent").click()
    expect(notebook.sidebar.get_by_text("It divides by zero.").first).to_be_visible()
    expect(notebook.sidebar.get_by_role("button", name="Send")).to_be_in_viewport(ratio=1)
    notebook.wait_until("panel.model.getMetadata('opendatasci')?.turns.length === 1")


def test_notebooks_that_share_a_kernel_have_separate_threads(lab):
    lab.model.queue_replies(text_reply("One."), text_reply("Two."))
    first = lab.open(["%load_ext opendatasci", "%%agent\nIn the first"])
    first.run()
    kernel = first.evaluate_js("return panel.sessionContext.session.kernel.id")
    second = lab.open_in_same_page(first, lab.write(["%%agent\nIn the second"], name="second.ipynb"))
    second.evaluate_js("await panel.sessionContext.changeKernel({id: arg})", kernel)
    second.wait_until_ready().run()
    second.wait_until("panel.model.getMetadata('opendatasci')")
    assert "In the first" not in str([second.threads, lab.model.requests[-1]])
    assert "In the second" not in str(lab.open_in_same_page(second, first.path).threads)


def test_cell_waiting_for_setup_uses_the_model_chosen_in_the_sidebar(lab, tmp_path):
    install_kernel(
        lab,
        "unconfigured",
        setup_code="import os\nfor name in list(os.environ):\n"
        "    if name.startswith(('ANTHROPIC', 'OPENAI', 'OPENDATASCI')): del os.environ[name]\n"
        f"os.environ['XDG_CONFIG_HOME'] = {str(tmp_path)!r}",
    )
    notebook = lab.open(["%load_ext opendatasci", "%%agent\nHello?"], kernel="unconfigured")
    sidebar = notebook.show_sidebar()
    expect(sidebar.get_by_role("form")).to_be_visible()
    lab.model.queue_replies(text_reply("Hello from there."))
    notebook.start()
    expect(notebook.get_output(1).get_by_role("button", name="My own server")).to_be_visible()
    expect(sidebar).not_to_contain_text("three ways")
    sidebar.get_by_label("An OpenAI-compatible server").check()
    sidebar.get_by_label("Address").fill(f"{lab.model.url}/v1")
    sidebar.get_by_label("Model", exact=True).fill("small")
    sidebar.get_by_role("button", name="Use this model").click()
    expect(notebook.get_output(1)).to_contain_text("Hello from there.")
    expect(notebook.get_output(1)).to_contain_text("Chosen in the chat")
