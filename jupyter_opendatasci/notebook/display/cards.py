"""Renders the change card in a cell, and updates it when the state of its turn changes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from ...agent.declined_turns import can_review_again
from ...concurrency import run_on_caller_thread
from ...events import ChangesEvent
from ...redaction import redact_value
from ...turns import Turn
from .. import labels
from ..change_rows import build_change_rows
from ..frontend.transport import FrontendError
from ..session import NotebookSession
from . import html
from .parts import MimeBundle, build_bundle

CARD_KEY = "opendatasci_card"
"""The output metadata key that holds a card's turn id. A display id does not survive a page reload."""

_logger = logging.getLogger(__name__)


@dataclass
class Card:
    display_id: str
    initial_data: MimeBundle
    """The card as the turn rendered it."""
    displayed_data: MimeBundle
    outcome: tuple[bool, list[str], list[str]]
    """The result of `get_outcome` when the turn rendered the card."""


class ChangeCards:
    def __init__(self, session: NotebookSession) -> None:
        self._session = session
        self.cards: dict[str, Card] = {}
        """The cards in cell outputs, by turn id."""
        session.turns.output_cleared.connect(lambda turn_id: self.cards.pop(turn_id, None))
        session.turns.cards_invalidated.connect(self._update_cards)

    async def _update_cards(self, resend: bool) -> None:
        """Publish the cards whose state has changed. With `resend`, resend all revised cards."""
        if not self.cards:
            return
        session = self._session
        overwritten = session.workspace.undo_stack.log.overwritten
        changed, revised = {}, {}
        for turn in await session.threads.load_all():
            if card := self.cards.get(turn.id):
                data = _render_revised_card(turn, overwritten.get(turn.id, []))
                if data is None and get_outcome(turn) != card.outcome:
                    event = ChangesEvent(
                        changes=turn.changes,
                        applied=turn.applied,
                        warnings=turn.warnings,
                        excluded=turn.excluded,
                    )
                    data = render_change_card(session, turn, event)
                data = data or card.initial_data
                if data != card.displayed_data:
                    card.displayed_data, changed[turn.id] = data, card
                if turn.id in changed or (resend and data != card.initial_data):
                    revised[turn.id] = data

        def publish_cards() -> None:
            for turn_id, card in changed.items():
                transient = {"display_id": card.display_id}
                session.shell.display_pub.publish(
                    card.displayed_data, {CARD_KEY: turn_id}, transient=transient, update=True
                )

        if revised and session.client.is_connected:
            try:
                await session.client.transport.request({"type": "cards", "cards": revised}, bool)
            except FrontendError as error:
                _logger.warning("The extension did not update the change cards: %s", error)
        if changed:
            await run_on_caller_thread(publish_cards)


def get_outcome(turn: Turn) -> tuple[bool, list[str], list[str]]:
    """Return the parts of `turn` that a second review or a pull can change."""
    return turn.applied, [change.name for change in turn.excluded], list(turn.pulled)


def render_change_card(session: NotebookSession, turn: Turn | None, event: ChangesEvent) -> MimeBundle:
    changes, excluded = redact_value(event.changes), redact_value(event.excluded)
    title, warnings = labels.get_card_title(changes, event.applied, turn), redact_value(event.warnings)
    has_lab, actions = session.client.is_connected, {}
    if event.applied and any(change.action != "kept" for change in changes):
        actions["undo"] = "%agent undo reverses them"
    if turn and can_review_again(turn):
        actions["review"] = "%agent review asks again"
    buttons = "".join(
        html.render_action_button(action, turn.id)
        if has_lab
        else f' <span style="{html.MUTED_STYLE}">· {hint}</span>'
        for action, hint in actions.items()
        if turn
    )
    changes = [change for change in changes if event.applied or change.action != "kept"]
    body = html.render_changes(
        build_change_rows(changes, excluded, session.retained_names, turn.pulled if turn else ()),
        warnings,
        has_lab=has_lab,
    )
    text = "\n".join([title, *labels.format_change_lines(changes, warnings, excluded)])
    return build_bundle(text, html.render_card(title, body, buttons))


def describe_overwritten(names: Sequence[str]) -> str:
    return f"This change has since been removed from {', '.join(names)}. Run this turn again to apply it."


def _render_revised_card(turn: Turn, overwritten: list[str]) -> MimeBundle | None:
    """Return the card of `turn`, or None if its changes are still applied."""
    if turn.state == "undone":
        title, warnings = "Undone", turn.warnings
    elif overwritten:
        title, warnings = "Applied, then overwritten", [*turn.warnings, describe_overwritten(overwritten)]
    else:
        return None
    changes, warnings = redact_value(turn.changes), redact_value(warnings)
    text = "\n".join([title, *labels.format_change_lines(changes, warnings)])
    return build_bundle(
        text, html.render_card(title, html.render_changes(build_change_rows(changes), warnings))
    )
