"""Accessors for the fake server's requests and for cell outputs."""

import json

from jupyter_opendatasci.notebook.display.cards import CARD_KEY


def get_request_text(server, index=-1):
    return json.dumps(server.requests[index]["messages"], ensure_ascii=False)


def get_tool_result_block(server, index=-1):
    """Return the last `tool_result` block of request `index`."""
    blocks = [
        b for m in server.requests[index]["messages"] if isinstance(m["content"], list) for b in m["content"]
    ]
    return [block for block in blocks if block["type"] == "tool_result"][-1]


def get_tool_result(server, index=-1):
    content = get_tool_result_block(server, index)["content"]
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)


def get_card(cell):
    """Return the turn id and the current text of the change card in `cell`, or two empty strings."""
    cards = [output for output in cell.outputs if CARD_KEY in output.get("metadata", {})]
    return (cards[-1]["metadata"][CARD_KEY], cards[-1]["data"]["text/plain"]) if cards else ("", "")
