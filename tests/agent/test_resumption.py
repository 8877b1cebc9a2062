"""A paused turn resumes with the options and the model with which it started."""

import msgspec

from jupyter_opendatasci.storage import turn_serializer
from jupyter_opendatasci.turn_setup import TurnOptions, TurnSetup
from jupyter_opendatasci.turns import Turn
from opendatasci import Message, Question, TurnContext, tool
from tests.agent.helpers import SupportAgent, create_user_messages
from tests.support.fake_server import tool_reply

OTHER_MODEL = "claude-opus-5-6"


class ReportingAgent(SupportAgent):
    @tool
    def report_setup(self, context: TurnContext) -> str:
        """Report the turn's options and settings."""
        self.reported = context.options, context.config
        return "Reported."


async def test_answer_keeps_flags_and_settings_of_its_turn(server):
    server.queue_replies(tool_reply("refund", order=1), tool_reply("report_setup"), "Done.")
    agent = ReportingAgent()
    config = {"model": OTHER_MODEL, "privacy": "schema", "max_steps": 7, "apply": "never", "out": ["total"]}
    assert (await agent.invoke(create_user_messages("Refund"), config=config)).question
    await agent.invoke(create_user_messages("yes"), config={"max_cost": 9})
    options, settings = agent.reported
    assert options == TurnOptions(out=["total"], apply="never")
    assert (settings.privacy, settings.max_steps, settings.max_cost) == ("schema", 7, 9)
    assert [request["model"] for request in server.requests] == [OTHER_MODEL] * 3


async def test_stored_turn_keeps_its_model_and_privacy_in_a_new_agent(server):
    server.queue_replies(tool_reply("refund", order=1), tool_reply("report_setup"), "Done.", "Hello.")
    paused = await ReportingAgent(model=OTHER_MODEL, privacy="schema").ahandle("Refund")
    agent = ReportingAgent().with_conversation(paused.conversation_id)
    await agent.ahandle("yes")
    await agent.ahandle("A new turn")
    assert agent.reported[1].privacy == "schema"
    assert [request["model"] for request in server.requests] == [*[OTHER_MODEL] * 3, "claude-sonnet-5-6"]


async def test_changed_server_is_reported(server):
    server.queue_replies(tool_reply("refund", order=1), "Done.")
    paused = await SupportAgent(model=OTHER_MODEL).ahandle("Refund")
    agent = SupportAgent(provider="openai", model="gpt-5").with_conversation(paused.conversation_id)
    (notice,) = (await agent.ahandle("yes")).notices
    assert "continues with gpt-5" in notice
    assert server.requests[-1]["model"] == "gpt-5"


def test_notebook_record_keeps_the_setup_only_when_signed_and_never_the_note():
    setup = TurnSetup(TurnOptions(apply="never", trust=True, note="an output"), "server", OTHER_MODEL)
    question = Question("ask", "key", "Which?", [])
    turn = Turn.new(
        "Fix", "chat", state="paused", pause=question, setup=setup, messages=[Message("user", "Fix")]
    )
    record = turn_serializer.serialize_turn("main", turn)
    assert "an output" not in msgspec.json.encode(record).decode()
    assert turn_serializer.deserialize_turn(record).setup == TurnSetup(
        TurnOptions(apply="never", trust=True), "server", OTHER_MODEL
    )
    assert turn_serializer.deserialize_turn(record | {"signature": "0"}).setup is None
