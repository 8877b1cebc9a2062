"""Tests of the diff and of applying by item in the library."""

import pandas as pd
import pytest

from opendatasci import Agent, ConfigError, LocalWorkspace, SqlSaver
from tests.agent.helpers import collect_events
from tests.support.fake_server import python_reply, text_reply


async def test_question_has_the_diff_and_accepts_a_selection(server, tmp_path):
    variables = {"df": pd.DataFrame({"qty": [1, 2]}), "limit": 1}
    server.queue_replies(python_reply("df.loc[1, 'qty'] = 5; limit = 2"), text_reply("Done."))
    async with Agent(LocalWorkspace(tmp_path, variables), checkpointer=SqlSaver()) as agent:
        event = (await collect_events(agent.astream("Edit")))[-1]
        (row,) = event.question.changes[0].diff.sample_rows
        assert (row.cells[0].before, row.cells[0].after) == ("2", "5")
        with pytest.raises(ConfigError, match="no change called 'other'"):
            event.select_changes(["other"])
        events = await collect_events(agent.astream(event.select_changes(["df"])))
    (card,) = (event for event in events if event.type == "changes")
    assert [[change.name for change in changes] for changes in (card.changes, card.excluded)] == [
        ["df"],
        ["limit"],
    ]
    assert (variables["df"].qty.tolist(), variables["limit"]) == ([1, 5], 1)
