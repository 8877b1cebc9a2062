import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.browser.chat_view import BUNDLE, ChatViewHarness
from tests.support.requirements import require


@pytest.fixture(scope="module")
def loaded_view(chromium):
    require(BUNDLE.exists(), "the chat view is not built: run `npm run build` in labextension/")
    return ChatViewHarness(chromium.new_page())


@pytest.fixture
def view(loaded_view):
    return loaded_view.open()


@pytest.fixture
def recording_server():
    """A loopback HTTP server that records the paths of its requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
