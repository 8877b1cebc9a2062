"""`Agent.continue_turn`."""

import pytest

from jupyter_opendatasci.agent.loop import LAST_CALL_NOTE
from opendatasci import OpenDataSciConfig, SqlSaver, TurnError, create_agent
from tests.agent.helpers import collect_events, get_request_text
from tests.support.fake_server import python_reply, text_reply


async def test_cost_limit_warns_and_a_new_agent_continues_with_a_new_allowance(server, tmp_path):
    replies = [python_reply(code, output_tokens=40_000) for code in ("a = 1", "b = a + 1", "c = b + 1")]
    server.queue_replies(*replies, text_reply("Done."))
    options = {"checkpointer": SqlSaver(), "session_id": "one", "config": OpenDataSciConfig(max_cost=0.7)}
    async with create_agent(tmp_path, **options) as agent:
        assert "$0.7 in cost" in (await collect_events(agent.astream("Count")))[-1].content
        assert LAST_CALL_NOTE in get_request_text(server.requests[-1])
    async with create_agent(tmp_path, **options) as agent:
        assert (await collect_events(agent.continue_turn()))[-1].content == "Done."
        assert agent.workspace.variables["c"] == 3
        with pytest.raises(TurnError, match="is done"):
            await collect_events(agent.continue_turn())
