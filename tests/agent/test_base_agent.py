import asyncio
import threading
from dataclasses import dataclass
from typing import Literal

import pytest

from opendatasci import (
    BaseAgent,
    ConfigError,
    Guardrail,
    GuardrailError,
    Message,
    Question,
    TurnContext,
    TurnError,
    tool,
)
from tests.agent.helpers import collect_events, create_user_messages, get_request_text
from tests.support.fake_server import Reply, parallel_reply, text_reply, tool_reply


@dataclass
class Customer:
    name: str


class ShopAgent(BaseAgent[Customer]):
    system_prompt = "You run a shop."

    @tool
    def get_price(self, item: Literal["tea", "rice"], count: int = 1) -> dict:
        """The price of some items."""
        return {"total": 3 * count}

    @tool
    async def get_customer_name(self) -> str:
        """Return the customer's name."""
        await asyncio.sleep(0.01)
        return self.context.name

    @tool
    def cancel_order(self, context: TurnContext) -> str:
        """Cancel the order."""
        return context.decide(Question("confirm", "order", "Cancel it?", ["Yes", "No"]))

    @tool
    def ask_address(self, context: TurnContext) -> str:
        """Ask for an address."""
        return context.decide(Question("ask", "ask_address", "Where to?", []))

    def raise_if_called(self):
        raise AssertionError


def reject_card_numbers(text):
    return "it holds a card number" if "4111" in text else None


async def test_invoke_returns_steps_and_terminal_text(server):
    server.queue_replies(
        parallel_reply(tool_reply("get_price", item="tea", count=2), text="Checking."),
        text_reply("It is 6.", thinking="Hm"),
    )
    async with ShopAgent("shop") as agent:
        result = await agent.invoke(create_user_messages("Two teas?"))
    first, last = result.steps
    assert (first.text, first.tool_calls[0].name) == ("Checking.", "get_price")
    assert first.tool_results[0].content == '{"total":6}'
    assert (result.text, last.thinking, result.question) == ("It is 6.", "Hm", None)
    assert [agent.is_terminal_step(step) for step in result.steps] == [False, True]
    assert result.usage.cost == pytest.approx(server.compute_cost())
    assert agent.turn_metadata()["input_tokens"] == result.usage.input_tokens > 0
    agent.reset()
    assert agent.turn_metadata() == {}


async def test_text_uses_overridden_is_terminal_step(server):
    class QuotingAgent(ShopAgent):
        def is_terminal_step(self, step):
            return any(call.name == "get_price" for call in step.tool_calls)

    server.queue_replies(
        parallel_reply(tool_reply("get_price", item="tea"), text="Here is a quote."), "Anything else?"
    )
    assert await QuotingAgent().run(create_user_messages("Tea?")) == "Here is a quote."


async def test_tool_schemas_derive_from_annotations(server):
    server.queue_replies(tool_reply("get_price", item="gold"), "We have none.")
    result = await ShopAgent().invoke(create_user_messages("Gold?"))
    specs = {spec["name"]: spec for spec in server.requests[0]["tools"]}
    assert list(specs) == ["get_price", "get_customer_name", "cancel_order", "ask_address"]
    assert specs["get_price"]["description"] == "The price of some items."
    assert specs["get_price"]["input_schema"]["properties"]["item"]["enum"] == ["tea", "rice"]
    assert specs["get_price"]["input_schema"]["required"] == ["item"]
    assert result.steps[0].tool_results[0].is_error


async def test_subclass_can_define_tools_and_model_attributes(server):
    @tool
    def get_greeting() -> str:
        return "Hello"

    class FixedToolsAgent(ShopAgent):
        tools = (get_greeting,)
        model = object()

    server.queue_replies(tool_reply("get_greeting"), "Done.")
    assert (await FixedToolsAgent().invoke(create_user_messages("Hi"))).steps[0].tool_results[
        0
    ].content == "Hello"


def test_on_session_start_contains_no_secret():
    agent = ShopAgent(name="till", model="claude-opus-5-6", api_key="a-key-for-this-test")
    tools = ["get_price", "get_customer_name", "cancel_order", "ask_address"]
    assert agent.on_session_start() == {
        "name": "till",
        "provider": "anthropic",
        "model": "claude-opus-5-6",
        "tools": tools,
    }
    assert ShopAgent().name == "ShopAgent"


async def test_caller_history_is_sent_and_not_mutated(server):
    messages = [
        Message("system", "Be brief."),
        *create_user_messages("I am Ann."),
        Message("assistant", "Hi."),
        *create_user_messages("Who?"),
    ]
    server.queue_replies("Ann.", "Ann!")
    agent = ShopAgent()
    events = await collect_events(agent.stream(messages, {"model": "claude-opus-5-6"}))
    await agent.run(messages)
    assert (events[-1].type, events[-1].content, len(messages)) == ("response", "Ann.", 4)
    assert all(text in get_request_text(server.requests[0]) for text in ("Be brief.", "I am Ann.", "Hi."))
    assert [request["model"] for request in server.requests] == ["claude-opus-5-6", "claude-sonnet-5-6"]


async def test_concurrent_invocations_have_separate_contexts(server):
    server.responder = lambda body: (
        tool_reply("get_customer_name") if len(body["messages"]) == 1 else text_reply("Done.")
    )
    agent, names = ShopAgent(), ["Ann", "Bo", "Cy"]
    results = await asyncio.gather(
        *(agent.invoke(create_user_messages("Who?"), config={"context": Customer(n)}) for n in names)
    )
    assert [result.steps[0].tool_results[0].content for result in results] == names
    assert agent.context is None


def test_agent_is_reusable_across_event_loops(server):
    server.queue_replies("One.", "Two.")
    agent = ShopAgent()
    assert [asyncio.run(agent.run(create_user_messages("Count"))) for _ in range(2)] == ["One.", "Two."]


@pytest.mark.parametrize(
    ("messages", "config"),
    [
        ([], None),
        ("Hello", None),
        ([{"role": "user", "content": "Hello"}], None),
        ([Message("assistant", "Hello")], None),
        (create_user_messages(" "), None),
        (create_user_messages(None), None),
        (create_user_messages("x" * 1_000_001), None),
        (create_user_messages("Hello"), {"modle": "a"}),
    ],
    ids=range(8),
)
async def test_invalid_input_raises_before_any_request(server, messages, config):
    with pytest.raises(ConfigError):
        await ShopAgent().invoke(messages, config=config)
    assert server.requests == []


async def test_answer_applies_only_to_its_own_conversation(server):
    server.queue_replies(tool_reply("cancel_order"), "Yes to what?", "Yes to what?", "Cancelled.")
    agent, ann, first_messages = (
        ShopAgent(),
        {"context": Customer("Ann")},
        create_user_messages("Cancel my order"),
    )
    assert (await agent.invoke(first_messages, config=ann)).question.choices == ["Yes", "No"]
    assert (
        await agent.invoke(create_user_messages("Yes"), config={"context": Customer("Bo")})
    ).text == "Yes to what?"
    assert (
        await agent.invoke(create_user_messages("Hello") + create_user_messages("Yes"), config=ann)
    ).text == "Yes to what?"
    assert (
        await agent.invoke(first_messages + create_user_messages("Perhaps"), config=ann)
    ).question.metadata["repeated"]
    result = await agent.invoke(first_messages + create_user_messages("yes"), config=ann)
    assert (result.steps[0].tool_results[0].content, result.text) == ("Yes", "Cancelled.")


async def test_approval_does_not_cover_another_question_with_the_same_key(server):
    @tool
    def refund_order(order: int, context: TurnContext) -> str:
        return context.decide(Question("confirm", "refund_order", f"Refund {order}?", ["Yes", "No"]))

    class RefundAgent(ShopAgent):
        tools = (refund_order,)

    server.queue_replies(tool_reply("refund_order", order=1), tool_reply("refund_order", order=999))
    agent = RefundAgent()
    assert (await agent.invoke(create_user_messages("Refund"))).question.content == "Refund 1?"
    assert (await agent.invoke(create_user_messages("Yes"))).question.content == "Refund 999?"


async def test_run_raises_on_a_question(server):
    server.queue_replies(tool_reply("cancel_order"), "Yes to what?")
    agent = ShopAgent()
    with pytest.raises(TurnError, match="Cancel it"):
        await agent.run(create_user_messages("Cancel my order"))
    agent.reset()
    assert await agent.run(create_user_messages("Yes")) == "Yes to what?"


async def test_hooks_run_once_per_turn_in_every_final_state(server):
    hook_calls = []

    async def record_outcome(agent, turn):
        hook_calls.append((turn.state, agent.context.name))
        turn.metadata["audited"] = True

    agent = ShopAgent("shop", False, [lambda agent, turn: hook_calls.append(turn.prompt)], [record_outcome])
    ann = {"context": Customer("Ann")}
    server.queue_replies(
        tool_reply("cancel_order"),
        "Cancelled.",
        Reply(fault=400),
        text_reply("Slowly", gate=threading.Event()),
    )
    await agent.invoke(create_user_messages("Cancel"), config=ann)
    await agent.invoke(create_user_messages("Yes"), config=ann)
    assert agent.turn_metadata()["audited"]
    with pytest.raises(TurnError, match="Scripted fault"):
        await agent.invoke(create_user_messages("Fail"), config=ann)
    stream = agent.stream(create_user_messages("Stop"), ann)
    await anext(stream)
    await stream.aclose()
    assert hook_calls == ["Cancel", ("done", "Ann"), "Fail", ("failed", "Ann"), "Stop", ("stopped", "Ann")]


async def test_blocked_prompt_is_not_sent_unless_guardrails_are_skipped(server):
    with pytest.raises(GuardrailError, match="card number"):
        await ShopAgent(guardrails=[Guardrail(reject_card_numbers)]).run(create_user_messages("Charge 4111"))
    assert server.requests == []
    server.queue_replies("Charged.")
    assert (
        await ShopAgent(skip_guardrails=True, guardrails=[Guardrail(reject_card_numbers)]).run(
            create_user_messages("4111")
        )
        == "Charged."
    )


async def test_blocked_answer_to_a_question_leaves_it_open(server):
    server.queue_replies(tool_reply("ask_address"), "Sent.")
    agent = ShopAgent(guardrails=[Guardrail(reject_card_numbers)])
    await agent.invoke(create_user_messages("Send it"))
    with pytest.raises(GuardrailError):
        await agent.invoke(create_user_messages("My card is 4111"))
    assert await agent.run(create_user_messages("High Street")) == "Sent."
    assert "High Street" in get_request_text(server.requests[-1])
    assert "4111" not in get_request_text(server.requests[-1])


async def test_blocked_response_is_not_streamed_but_is_charged(server):
    server.queue_replies(text_reply("Your card is 4111 and so on", thinking="4111"), "No card.")
    agent = ShopAgent(guardrails=[Guardrail(reject_card_numbers, when="after")])
    events = await collect_events(agent.stream(create_user_messages("My card?")))
    assert events[-1].type == "error"
    assert not any("4111" in event.content or event.type == "message" for event in events)
    assert agent.turn_metadata()["cost"] == pytest.approx(server.compute_cost())
    assert [
        e.content
        for e in await collect_events(agent.stream(create_user_messages("Again")))
        if e.type == "token"
    ] == ["No card."]


async def test_non_blocking_guardrail_only_records_its_result(server):
    async def check(text):
        return reject_card_numbers(text)

    server.queue_replies("It is 4111.")
    agent = ShopAgent(guardrails=[Guardrail(check, when, blocking=False) for when in ("before", "after")])
    assert await agent.run(create_user_messages("Is it 4111?")) == "It is 4111."
    assert [entry["when"] for entry in agent.turn_metadata()["guardrails"]] == ["before", "after"]


@pytest.mark.parametrize(("check", "error"), [(lambda text: False, TurnError), (int, ValueError)])
async def test_invalid_guardrail_blocks_the_request(server, check, error):
    with pytest.raises(error):
        await ShopAgent(guardrails=[Guardrail(check)]).run(create_user_messages("Hello"))
    assert server.requests == []
    with pytest.raises(ConfigError):
        Guardrail(reject_card_numbers, when="input")


def test_subclass_can_set_name_and_tools_in_init():
    @tool
    def get_stock() -> int:
        """Return the stock count."""
        return 3

    class StoreAgent(ShopAgent):
        def __init__(self):
            super().__init__()
            self.name, self.tools = "store", [*self.tools, get_stock]

    snapshot = StoreAgent().on_session_start()
    assert snapshot["name"] == "store" and set(snapshot["tools"]) >= {"get_price", "get_stock"}


def test_plain_function_is_rejected_as_a_guardrail():
    with pytest.raises(ConfigError, match="Wrap each"):
        ShopAgent(guardrails=[lambda text: None])
