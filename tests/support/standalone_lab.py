"""JupyterLab and Chromium outside pytest, for the benchmark and the README's screenshot."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.conftest import PRIVATE_DIRECTORY_VARIABLES
from tests.support.fake_server import FakeServer
from tests.support.jupyterlab import CHROMIUM_FLAGS, TIMEOUT_MS, Lab, start_lab_server


@contextmanager
def open_standalone_lab(**context_options):
    with (
        tempfile.TemporaryDirectory(prefix="ods-") as directory,
        pytest.MonkeyPatch.context() as patch,
        FakeServer() as model,
        sync_playwright() as playwright,
    ):
        for name in PRIVATE_DIRECTORY_VARIABLES:
            patch.setenv(name, str(Path(directory, name.lower())))
        with start_lab_server(Path(directory), model) as server:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
            )
            context = browser.new_context(**context_options)
            context.set_default_timeout(TIMEOUT_MS)
            yield Lab(server, context)
