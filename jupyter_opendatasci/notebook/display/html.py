"""Renders the HTML of a turn's parts. Styles are inline and optional, so that any viewer can display it."""

import functools
import json
import re
from collections.abc import Sequence
from html import escape

from ...messages import Output, Question
from ...sanitization import render_markdown
from ..change_rows import (
    MAX_EXPANDED_DIFFS,
    MAX_LISTED_CHANGES,
    ChangeRow,
    build_change_rows,
    format_action,
    summarize_rows,
)
from .diff_html import render_grid

_BORDER = "border:1px solid var(--jp-border-color2,#e0e0e0)"
MUTED_STYLE = "color:var(--jp-ui-font-color2,#616161);font-size:12px"
_BOX_STYLE = f"{_BORDER};border-radius:6px;padding:8px 12px;margin:4px 0;max-width:56em"
_PRE_STYLE = (
    "margin:4px 0;padding:0;white-space:pre-wrap;background:none;font-size:var(--jp-code-font-size,13px)"
)
_CODE_STYLE = "background:var(--jp-cell-editor-background,#f5f5f5);padding:8px 10px;border-radius:4px"
_WARNING_STYLE = "border-left:3px solid var(--jp-warn-color1,#f57c00);padding-left:8px;margin:4px 0"
_ERROR_STYLE = "border-left:3px solid var(--jp-error-color1,#d32f2f);padding-left:8px"
_BUTTON_STYLE = (
    f"margin-left:8px;padding:1px 8px;{_BORDER};border-radius:4px;"
    "background:none;font:inherit;color:inherit;cursor:pointer"
)
# Prevents MathJax from typesetting the dollar signs and backslashes in data.
_NO_MATHJAX = 'class="tex2jax_ignore mathjax_ignore"'
_TOKEN_COLORS = {
    name: f"var(--jp-mirror-editor-{name.lower()}-color)"
    for name in ("Keyword", "String", "Number", "Comment", "Builtin")
} | {"Inserted": "var(--jp-success-color0)", "Deleted": "var(--jp-error-color0)"}
_MAX_HIGHLIGHT_CHARACTERS = 20_000
_MAX_COLLAPSED_CHANGES = 200
_TAG_STYLE = "background:rgba(128,128,128,0.15);border-radius:8px;padding:0 6px;font-size:12px"


def render_muted(text: str, suffix_html: str = "") -> str:
    return f'<div {_NO_MATHJAX} style="{MUTED_STYLE};margin:2px 0">{escape(text)}{suffix_html}</div>'


def render_warning(text: str, suffix_html: str = "") -> str:
    return f'<div {_NO_MATHJAX} style="{_WARNING_STYLE}">{escape(text)}{suffix_html}</div>'


def render_details(title: str, body: str, *, is_open: bool = False) -> str:
    summary = f'<summary {_NO_MATHJAX} style="{MUTED_STYLE};cursor:pointer">{escape(title)}</summary>'
    return f"<details{' open' if is_open else ''}>{summary}{body}</details>"


def render_text_block(text: str, highlights: Sequence[str] = ()) -> str:
    return f'<div style="max-width:56em">{render_markdown(text, highlights)}</div>'


def render_button(label: str, command: str, **arguments: str) -> str:
    """Render a button that the extension handles as `command` with `arguments`."""
    attributes = f'data-commandlinker-command="opendatasci:{command}"'
    attributes += f' data-commandlinker-args="{escape(json.dumps(arguments))}"'
    return f'<button type="button" {attributes} style="{_BUTTON_STYLE}">{escape(label)}</button>'


def render_action_button(action: str, subject: str) -> str:
    label = "Review again" if action == "review" else action.capitalize()
    return render_button(label, "turn-action", action=action, subject=subject)


# Cached because a running step is rendered ten times per second with the same source.
@functools.lru_cache(maxsize=8)
def render_code(source: str, language: str = "python") -> str:
    from pygments.lexers import get_lexer_by_name

    def render_token(token_type: Sequence[str], text: str) -> str:
        color = next((_TOKEN_COLORS[name] for name in token_type if name in _TOKEN_COLORS), "")
        return f'<span style="color:{color}">{escape(text)}</span>' if color else escape(text)

    is_short = len(source) < _MAX_HIGHLIGHT_CHARACTERS
    tokens = get_lexer_by_name(language).get_tokens(source) if is_short else [((), source)]
    body = "".join(render_token(token_type, text) for token_type, text in tokens).rstrip("\n")
    return f'<pre {_NO_MATHJAX} style="{_PRE_STYLE};{_CODE_STYLE}">{body}</pre>'


def render_output(output: Output) -> str:
    if output.html:
        return f'<div {_NO_MATHJAX} style="overflow-x:auto">{output.html}</div>'
    style = {"error": _ERROR_STYLE, "stderr": _WARNING_STYLE}.get(output.kind, "")
    text = escape(output.text.strip("\r\n"))
    return f'<pre {_NO_MATHJAX} style="{_PRE_STYLE};max-height:30em;overflow:auto;{style}">{text}</pre>'


def render_changes(
    rows: Sequence[ChangeRow], warnings: Sequence[str], *, has_lab: bool = False, is_open: bool = False
) -> str:
    """Render `rows` and data `warnings`. `is_open` expands the first diffs."""
    expanded = [row for row in rows if row.grids and is_open][:MAX_EXPANDED_DIFFS]
    items = [_render_change(row, has_lab, row in expanded) for row in rows[:MAX_LISTED_CHANGES]]
    if remaining := rows[MAX_LISTED_CHANGES:]:
        listed = (_render_change(row, has_lab, False) for row in remaining[:_MAX_COLLAPSED_CHANGES])
        overflow = remaining[_MAX_COLLAPSED_CHANGES:]
        body = "".join(listed) + (render_muted(summarize_rows(overflow)) if overflow else "")
        items.append(render_details(summarize_rows(remaining), body))
    # A data warning quotes a line of code between backticks.
    warning_rows = (render_warning("", re.sub("`(.+)`", r"<code>\1</code>", escape(w))) for w in warnings)
    return f"<div {_NO_MATHJAX}>{''.join(items)}</div>" + "".join(warning_rows)


def _render_change(row: ChangeRow, has_lab: bool, is_open: bool) -> str:
    tags = [format_action(row), *["can run code"] * (row.runs_code and row.action != "kept")]
    header = f"<code>{escape(row.name)}</code>" + "".join(
        f' <span style="{_TAG_STYLE}">{tag}</span>' for tag in tags
    )
    if row.can_pull:
        hint = f' <span style="{MUTED_STYLE}">%agent pull {escape(row.name)}</span>'
        header += render_action_button("pull", row.name) if has_lab else hint
    summary = f'<div style="font-size:12px">{escape(row.summary)}</div>'
    diff = render_details("Diff", "".join(map(render_grid, row.grids)), is_open=is_open) if row.grids else ""
    return f'<div style="margin:6px 0"><div>{header}</div>{summary}{diff}</div>'


def render_card(title: str, body: str, suffix_html: str = "") -> str:
    return f'<div style="{_BOX_STYLE}"><div><b>{escape(title)}</b>{suffix_html}</div>{body}</div>'


def render_question(question: Question, warnings: Sequence[str], answer: str) -> str:
    detail = ""
    if question.code and question.kind != "plan":
        detail = render_code(question.code, "diff" if question.kind == "edit" else "python")
    # Only the setup question and the model's questions are Markdown. An approval shows names verbatim.
    is_plain = question.kind != "ask" and question.key != "setup"
    text = f"<div {_NO_MATHJAX}>{escape(question.text)}</div>" if is_plain else render_markdown(question.text)
    border_style = "" if answer else ";border-color:var(--jp-brand-color1,#1976d2)"
    detail += render_changes(build_change_rows(question.changes), warnings, is_open=not answer)
    if answer:
        detail += f"<div {_NO_MATHJAX} style='margin-top:4px'><b>→ {escape(answer)}</b></div>"
    return f'<div style="{_BOX_STYLE}{border_style}">{text}{detail}</div>'
