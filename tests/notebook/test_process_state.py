"""Turns in a cell and in the chat see the state that the user's cells have left."""

from tests.notebook.chat.panel import PanelClient
from tests.notebook.helpers import get_tool_result
from tests.support.fake_server import python_reply, text_reply

STEP = "print(decimal.Decimal(1) / 3, np.geterr()['divide'], calendar.firstweekday(), os.getenv('REGION'))"


def test_cell_and_chat_turns_follow_history_and_context_variables(kernel, server):
    kernel.run(
        "import calendar, decimal, os, numpy as np\n%env REGION=north\ncalendar.setfirstweekday(6)\n"
        "decimal.setcontext(decimal.Context(prec=3)); np.seterr(divide='raise')"
    )
    try:
        server.queue_replies(python_reply(STEP), text_reply("Done."))
        kernel.run("%%agent\nShow the settings.")
        assert get_tool_result(server) == "0.333 raise 6 north"
        server.queue_replies(python_reply(f"{STEP}; print('again')"), text_reply("Done."))
        kernel.run("%agent threads settings")
        panel = PanelClient(kernel)
        panel.send("prompt", text="Show them again.")
        panel.wait_for_states("done")
        panel.close()
        assert get_tool_result(server) == "0.333 raise 6 north\nagain"
    finally:
        kernel.run(
            "decimal.setcontext(decimal.Context()); np.seterr(divide='warn'); del os.environ['REGION']\n"
            "calendar.setfirstweekday(0)"
        )
