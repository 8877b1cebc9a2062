"""Test agents, and helpers that inspect model requests."""

import asyncio
import json
import os
import signal

from opendatasci import Conversational, Message, Question, TurnContext, tool


class SupportAgent(Conversational):
    system_prompt = "You work at a help desk."
    refunded = None

    @tool
    def find_order(self, order: int) -> str:
        """Return the status of `order`."""
        return f"Order {order} has shipped."

    @tool
    def refund(self, order: int, context: TurnContext) -> str:
        """Refund `order` after confirmation."""
        if context.decide(Question("confirm", str(order), f"Refund order {order}?", ["Yes", "No"])) == "No":
            return "Declined."
        if self.refunded is not None:
            self.refunded.append(order)
        return "Refunded."


class CrashingAgent(SupportAgent):
    @tool
    def kill_process(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)


def run_web_worker(environment, conversation_id, texts):
    """Handle each of `texts` in a child process, as a web worker would."""
    os.environ.clear()
    os.environ.update(environment)
    for text in texts:
        assert CrashingAgent().with_conversation(conversation_id).handle(text).text == f"Re: {text}"


def create_user_messages(text):
    return [Message(role="user", content=text)]


def get_request_text(request):
    return json.dumps(request["messages"], ensure_ascii=False)


def is_summary_request(request):
    return "Summarise this conversation" in json.dumps(request.get("system", ""))


async def collect_events(stream):
    return [event async for event in stream]


def run_script(environment, directory, text, final_type):
    """Send `text` to the session "monday" in a child process, and assert the final event's type."""
    from opendatasci import SqlSaver, create_agent

    async def main():
        async with create_agent(directory, checkpointer=SqlSaver(), session_id="monday") as agent:
            last = (await collect_events(agent.astream(text)))[-1]
            assert last.type == final_type, last.content

    os.environ.clear()
    os.environ.update(environment)
    asyncio.run(main())
