"""Commands that report usage, requests, status and settings."""

import json
import os
import re
from typing import Any

from ...config import SETTINGS, get_config_path, save_settings
from ...errors import ConfigError
from ...formatting import pluralize
from ...messages import Usage
from ...redaction import redact
from ..labels import format_cost
from ..markdown import escape_markdown, format_code_block, format_table
from ..model_setup import needs_setup
from ..session import NotebookSession


async def handle_cost(session: NotebookSession) -> str:
    def format_row(name: str, usage: Usage) -> list[str]:
        tokens = (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens)
        return [name, *(f"{number:,}" for number in tokens), escape_markdown(format_cost(usage.cost))]

    await session.threads.refresh()
    rows = [format_row("Since this kernel started", session.agent.total_usage)]
    for name in session.threads.list_names():
        turns = await session.threads.load(name)
        turn_count = pluralize(sum(not turn.compaction for turn in turns), "turn")
        usage = sum((turn.usage for turn in turns), Usage())
        rows.append(format_row(f"Thread {escape_markdown(name)}, {turn_count}", usage))
    return format_table(["Tokens", "In", "Cached", "Out", "Cost"], rows)


async def handle_sent(session: NotebookSession) -> str:
    def elide_images(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: elide_images(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [elide_images(item) for item in value]
        is_image = isinstance(value, str) and re.match(r"iVBORw0KGgo|/9j/|data:image/", value)
        return f"<an image, {len(value):,} characters of base64>" if is_image else value

    body = session.agent.last_model and session.agent.last_model.last_request
    if not body:
        return "Nothing has been sent to a model from this kernel."
    code_block = format_code_block(json.dumps(elide_images(body), indent=1, ensure_ascii=False), "json")
    return f"The latest request, which holds all that the model has of this thread:\n\n{code_block}"


async def handle_status(session: NotebookSession) -> str:
    config = session.config
    await session.threads.refresh()
    confinement = await session.agent.working_copy.start()
    model = "none yet; the first %%agent offers the choices"
    if not needs_setup(session.settings):
        address = f" at {redact(config.base_url)}" if config.base_url else ""
        model = f"{session.agent.get_chat_model(config).name} ({config.provider}{address})"
    guards = [f"{guard}: {'holds' if passed else 'FAILS'}" for guard, passed in confinement.guards.items()]
    if confinement.holds:
        sandbox = f"confined by {confinement.mechanism}"
    elif confinement.is_partial:
        sandbox = f"only PARTLY confined, by {confinement.mechanism}. {confinement.problem}"
    else:
        sandbox = f"NOT confined. {confinement.problem}"
    storage = "the notebook's metadata" if session.client.is_connected else "the outputs of the %%agent cells"
    fields = {
        "Model": model,
        "Privacy": "the model sees outputs" if config.privacy == "full" else "the model sees no values",
        "Sandbox": sandbox,
        "Self-test": "; ".join(guards),
        "Workspace": ", ".join([str(session.workspace.root), *config.read_paths]),
        "Limits": f"{config.timeout:g} s a step; {config.max_steps} steps and ${config.max_cost:g} a turn",
        "Thread": f"{session.thread}, kept in {storage}. {session.threads.error}",
        "Can be pulled": ", ".join(session.retained_names),
    }
    return "\n".join(f"- **{name}:** {escape_markdown(value)}" for name, value in fields.items() if value)


async def handle_config(session: NotebookSession, *arguments: str) -> str:
    pairs = [argument.partition("=") for argument in arguments if argument != "--save"]
    changes = {name.lower(): value for name, separator, value in pairs if separator}
    if unknown := [name for name, separator, _ in pairs if not separator and name.lower() not in SETTINGS]:
        raise ConfigError(f"There is no setting {unknown[0]!r}. Change one with KEY=VALUE.")
    if secret_names := [name for name in changes if name in SETTINGS and SETTINGS[name].metadata["secret"]]:
        raise ConfigError(
            f"Do not put {secret_names[0]} in a notebook, which keeps what you type. "
            f"Set OPENDATASCI_{secret_names[0].upper()} before starting Jupyter, "
            f"or write it in {get_config_path()}."
        )
    overrides = session.settings.overrides
    previous_names = set(overrides)
    session.settings.update(**changes)
    saved_note = ""
    if "--save" in arguments:
        names = [name for name in overrides if not changes or name in changes or name not in previous_names]
        save_settings({name: overrides[name] for name in names if not SETTINGS[name].metadata["secret"]})
        saved_note = f"\n\nSaved in {escape_markdown(get_config_path())}."
    names = [name.lower() for name, _, _ in pairs] or list(SETTINGS)
    rows = [[f"`{n}`", _format_setting(session, n), SETTINGS[n].metadata["meaning"]] for n in names]
    return format_table(["Setting", "Value", ""], rows) + saved_note


def _format_setting(session: NotebookSession, name: str) -> str:
    value = getattr(session.config, name)
    if SETTINGS[name].metadata["secret"]:
        return "set" if value else ""
    text = os.pathsep.join(value) if isinstance(value, tuple) else "" if value is None else str(value)
    return escape_markdown(redact(text))
