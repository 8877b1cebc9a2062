"""Offers Pull below a cell that failed on a name which is still in the sandbox."""

from ..session import NotebookSession
from . import html
from .parts import build_bundle


def show_pull_hint(session: NotebookSession, name: str) -> None:
    if name not in session.agent.working_copy.retained_objects or name in session.shell.user_ns:
        return
    notice = f"{name} was only in the agent's sandbox when this cell ran."
    text = f"{notice} Run %agent pull {name} to load it."
    button = html.render_action_button("pull", name)
    markup = html.render_warning(notice, button) if session.client.is_connected else html.render_warning(text)
    session.shell.display_pub.publish(build_bundle(text, markup))
