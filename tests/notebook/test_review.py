"""Tests of applying by item and of reviewing a declined turn again, through the cell magic."""

import json

from tests.notebook.helpers import get_card, get_request_text
from tests.support.fake_server import python_reply, text_reply

CODE = "df['price'] = df.price * 2.0625\nlimit = 2"
SOURCE = "%%agent\nRaise the prices"
STATE = "df.price[0], limit"


def test_selection_is_reported_replayed_and_reviewed_again(kernel, server):
    kernel.run("limit = 1; original = df.copy()\n%agent config privacy=schema")
    server.queue_replies(python_reply(CODE), text_reply("Raised."), text_reply("Noted."))
    cell = kernel.run(SOURCE, cell_id="a", answers=["apply nothing", "apply df"])
    assert kernel.evaluate(STATE) == "20.625 1"
    assert "There is no change called 'nothing'" in cell.text
    assert get_card(cell)[1].splitlines() == [
        "Partly applied",
        "  df (changed): price changed in 4 rows",
        "  limit (changed, not applied): 1 → 2",
    ]
    assert "20.625" in cell.html
    assert "20.625" not in json.dumps([output.get("metadata") for output in cell.outputs])
    kernel.run("%%agent\nNext", cell_id="b")
    assert "These changes were not applied: limit" in get_request_text(server)
    assert "20.625" not in get_request_text(server)

    kernel.run("df = original.copy()")
    assert get_card(kernel.run(SOURCE, cell_id="a"))[1].startswith("Partly applied")
    assert kernel.evaluate(STATE) == "20.625 1"
    assert "Nothing more was applied" in kernel.run("%agent review", answers=["Keep mine"]).text
    assert kernel.evaluate(STATE) == "20.625 1"
    kernel.run("%agent review", answers=["Apply"])
    assert kernel.evaluate(STATE) == "20.625 2"
    assert "no declined changes" in kernel.run("%agent review").text
    kernel.run("%agent undo")
    assert (kernel.evaluate(STATE), len(server.requests)) == ("10.0 1", 3)


def test_declined_cell_asks_again_when_it_is_run_again(kernel, server):
    kernel.run("limit = 1")
    server.queue_replies(python_reply(CODE), text_reply("Raised."))
    assert "%agent review" in kernel.run(SOURCE, cell_id="a", answers=["Keep mine"]).html
    assert "Not applied" in kernel.run(SOURCE, cell_id="a").text  # Nobody can answer in this run.
    assert get_card(kernel.run(SOURCE, cell_id="a", answers=["apply limit"]))[1].startswith("Partly applied")
    assert (kernel.evaluate(STATE), len(server.requests)) == ("10.0 2", 2)
    assert "also changes df, which you did not apply" in kernel.run("%agent export turn.py").text
