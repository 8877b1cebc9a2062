"""A real JupyterLab on loopback, driven in Chromium.

Use the `lab` fixture, mark the tests `browser`, and start with
`notebook = lab.open(["x = 1", "%%agent\\nWhat is x?"])`. Script the model through `lab.model`.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.fake_server import FakeServer
from tests.support.polling import wait_until
from tests.support.requirements import require

EXTENSION_BUILD = Path(__file__).parents[2] / "labextension" / "dist"
BASE_URL = "/user/x/"
TIMEOUT_MS = 60_000
CHROMIUM_FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run", "--disable-gpu"),
]
SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/apputils-extension:themes": {"adaptive-theme": True},
    "@jupyterlab/docmanager-extension:plugin": {"autosave": False},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
}


@dataclass
class LabServer:
    url: str
    token: str
    root: Path
    data: Path
    """A Jupyter data directory that the server searches, for kernel specs."""
    model: FakeServer


@contextmanager
def start_lab_server(directory, model):
    """Serve JupyterLab and Notebook 7 under a base URL, with the extension as last built."""
    root, data, runtime = directory / "work", directory / "data", directory / "runtime"
    for subdirectory in (root, data / "labextensions"):
        subdirectory.mkdir(parents=True)
    shutil.copytree(EXTENSION_BUILD, data / "labextensions" / "jupyter-opendatasci")
    for plugin, values in SETTINGS.items():
        file = directory / "settings" / f"{plugin.replace(':', '/')}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    # The build check starts Node.js on every page load.
    (data / "labconfig").mkdir()
    (data / "labconfig" / "page_config.json").write_text(json.dumps({"buildCheck": False}))
    token = secrets.token_hex(16)
    options = {
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.port": 0,
        "ServerApp.base_url": BASE_URL,
        "ServerApp.root_dir": root,
        "ServerApp.allow_root": True,
        "ServerApp.jpserver_extensions": "jupyter_lsp=False",
        "IdentityProvider.token": token,
        "LabApp.open_browser": False,
        "LabApp.news_url": "",
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "LabApp.extension_manager": "readonly",
        "LabApp.expose_app_in_browser": True,
        "JupyterNotebookApp.expose_app_in_browser": True,
    }
    environment_paths = {
        "JUPYTER_PATH": os.pathsep.join(filter(None, [str(data), os.environ.get("JUPYTER_PATH")])),
        "JUPYTER_CONFIG_PATH": data,
        "JUPYTER_RUNTIME_DIR": runtime,
        "JUPYTERLAB_SETTINGS_DIR": directory / "settings",
        "JUPYTERLAB_WORKSPACES_DIR": directory / "workspaces",
    }
    with (directory / "server.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *(f"--{name}={value}" for name, value in options.items())],
            env=os.environ | model.env | {name: str(path) for name, path in environment_paths.items()},
            stdout=log,
            stderr=log,
        )
    try:
        runtime_file = runtime / f"jpserver-{process.pid}.json"
        wait_until(lambda: process.poll() is not None or (runtime_file.exists() and runtime_file.read_text()))
        assert process.poll() is None, (directory / "server.log").read_text()
        yield LabServer(json.loads(runtime_file.read_text())["url"], token, root, data, model)
    finally:
        process.terminate()
        process.wait(30)


class Notebook:
    """One page that shows a notebook. Scripts see its panel as `panel` and the application as `app`."""

    def __init__(self, page, server, path):
        self.page, self.server, self.path = page, server, path
        self.sidebar = page.locator("#opendatasci-sidebar")

    def evaluate_js(self, script, argument=None):
        return self.page.evaluate(
            f"async (arg) => {{ const app = window.jupyterapp, panel = app.shell.currentWidget; {script} }}",
            argument,
        )

    def wait_until(self, expression):
        """Wait until an expression over `panel` is true."""
        self.page.wait_for_function(
            f"() => {{ const panel = window.jupyterapp?.shell.currentWidget; return !!({expression}); }}"
        )

    def wait_until_ready(self):
        self.wait_until(
            f"panel?.context?.path === {json.dumps(self.path)} && panel.context.isReady"
            " && panel.sessionContext.session?.kernel?.connectionStatus === 'connected'"
            " && !document.querySelector('#jupyterlab-splash')"
        )
        return self

    def run_command(self, name, **arguments):
        """Run one of JupyterLab's commands to its end."""
        self.evaluate_js("await app.commands.execute(...arg)", [name, arguments])

    def get_cell(self, index):
        return self.page.locator(".jp-NotebookPanel:visible .jp-Notebook .jp-Cell").nth(index)

    def get_output(self, index):
        return self.get_cell(index).locator(".jp-Cell-outputArea")

    def select_cell(self, index):
        self.evaluate_js("panel.content.deselectAll(); panel.content.activeCellIndex = arg", index)

    def start(self, index=None):
        """Start one cell, or all, without waiting."""
        self.select_cell(index or 0)
        name = "notebook:run-all-cells" if index is None else "notebook:run-cell"
        self.evaluate_js(
            "window.running = true; app.commands.execute(arg).finally(() => (window.running = false))",
            name,
        )

    def wait_for_execution(self):
        self.wait_until("!window.running")

    def run(self, index=None):
        self.start(index)
        self.wait_for_execution()

    def evaluate(self, expression):
        """Return the `repr` of a Python expression in the notebook's kernel."""
        result = self.evaluate_js(
            "const request = {code: '', silent: true, user_expressions: {it: arg}};"
            "const reply = await panel.sessionContext.session.kernel.requestExecute(request).done;"
            "return reply.content.user_expressions.it",
            expression,
        )
        assert result["status"] == "ok", result
        return result["data"]["text/plain"]

    def set_source(self, index, source):
        self.evaluate_js("panel.model.cells.get(arg[0]).sharedModel.setSource(arg[1])", [index, source])

    @property
    def sources(self):
        return self.evaluate_js("return [...panel.model.cells].map(cell => cell.sharedModel.getSource())")

    @property
    def threads(self):
        """`metadata.opendatasci` of the open document."""
        return self.evaluate_js("return panel.model.getMetadata('opendatasci') ?? null")

    @property
    def dirty(self):
        return self.evaluate_js("return panel.model.dirty")

    def save(self):
        """Save, and return the file, which must be valid."""
        self.evaluate_js("await panel.context.save()")
        saved = nbformat.read(self.server.root / self.path, as_version=4)
        nbformat.validate(saved)
        return saved

    def restart_kernel(self):
        self.evaluate_js("await panel.sessionContext.restartKernel()")

    def reload(self):
        self.page.reload()
        return self.wait_until_ready()

    def show_sidebar(self):
        self.evaluate_js(
            "const side = [...app.shell.widgets('right')].find(side => side.id === 'opendatasci-sidebar');"
            "if (!side.isVisible) app.shell.activateById(side.id)"
        )
        return self.sidebar

    def send_message(self, text):
        """Send a message from the sidebar."""
        box = self.show_sidebar().locator("textarea:visible")
        box.fill(text)
        box.press("Enter")

    def set_theme(self, name):
        """Switch to "light" or "dark"."""
        self.page.emulate_media(color_scheme=name)
        self.wait_until(f"document.body.dataset.jpThemeLight === '{str(name == 'light').lower()}'")
        self.wait_until("!document.querySelector('#jupyterlab-splash')")


class Lab:
    """One test's directory on the server, and its pages."""

    def __init__(self, server, context):
        self.server, self.context, self.model = server, context, server.model
        self.directory = server.root / secrets.token_hex(4)
        self.directory.mkdir()
        self.pages = []

    def write(self, cells, name="analysis.ipynb", metadata=None, kernel="python3"):
        """Write a notebook, from sources or nbformat cells, and return its path on the server."""
        cell_nodes = [
            nbformat.v4.new_code_cell(cell, id=f"c{index}") if isinstance(cell, str) else cell
            for index, cell in enumerate(cells)
        ]
        spec = {"kernelspec": {"name": kernel, "display_name": kernel}}
        nbformat.write(
            nbformat.v4.new_notebook(cells=cell_nodes, metadata=spec | (metadata or {})),
            self.directory / name,
        )
        return f"{self.directory.name}/{name}"

    def open(self, cells, *, app="lab", **options):
        """Write `cells` to a notebook and open it in JupyterLab, or in Notebook 7 if `app="notebook"`."""
        return self.open_in_new_page(self.write(cells, **options), app=app)

    def open_in_new_page(self, path, *, app="lab", without=()):
        """Open a notebook in a new page, as if the extensions named in `without` were not installed."""
        page = self.context.new_page()
        for name in without:
            page.route(f"**/extensions/{name}/**", lambda route: route.abort())
        self.pages.append(page)
        page.on("dialog", lambda dialog: dialog.accept())
        route_prefix = f"lab/workspaces/{secrets.token_hex(4)}/tree" if app == "lab" else "notebooks"
        page.goto(f"{self.server.url}{route_prefix}/{path}?token={self.server.token}")
        return Notebook(page, self.server, path).wait_until_ready()

    def open_in_same_page(self, notebook, path):
        """Open, or switch to, another notebook in the same page."""
        notebook.run_command("docmanager:open", path=path)
        return Notebook(notebook.page, self.server, path).wait_until_ready()

    def close(self):
        for page in self.pages:
            page.close()
        headers = {"Authorization": f"token {self.server.token}"}
        for session in self.context.request.get(f"{self.server.url}api/sessions", headers=headers).json():
            self.context.request.delete(f"{self.server.url}api/sessions/{session['id']}", headers=headers)


@pytest.fixture(scope="session")
def lab_server(private_environment, tmp_path_factory):
    require(EXTENSION_BUILD.is_dir(), "the extension is not built: run `npm run build` in labextension/")
    with FakeServer() as model, start_lab_server(tmp_path_factory.mktemp("lab"), model) as server:
        yield server


# Not for the whole session: while Playwright is open, its event loop keeps async tests from running.
@pytest.fixture(scope="module")
def chromium():
    """A browser context, shared so that pages find JupyterLab's scripts in its cache."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require(program, "Chromium is not on PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        context = browser.new_context(viewport={"width": 1280, "height": 800})
        context.set_default_timeout(TIMEOUT_MS)
        yield context
        browser.close()


@pytest.fixture
def lab(chromium, lab_server):
    lab_server.model.reset()
    lab = Lab(lab_server, chromium)
    yield lab
    lab.close()
