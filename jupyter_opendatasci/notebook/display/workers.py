"""Renders a worker's labelled section in a cell's output."""

from html import escape

from ...formatting import truncate
from ...messages import Output, WorkerSection
from ...redaction import redact, redact_code
from . import html

_SECTION_STYLE = "border-left:3px solid var(--jp-border-color1,#bdbdbd);padding-left:10px;margin:8px 0"
_MAX_TASK_CHARACTERS = 200


def _format_heading(section: WorkerSection) -> str:
    task = truncate(" ".join(redact(section.task).split()), _MAX_TASK_CHARACTERS)
    return f"Worker {section.index + 1} · {section.state} · {task}"


def format_worker(section: WorkerSection) -> str:
    lines = [_format_heading(section)]
    for step in section.steps:
        lines += [redact_code(step.code), *(output.text.strip("\r\n") for output in step.outputs)]
    return "\n".join(filter(None, [*lines, redact(section.report)]))


def render_worker(section: WorkerSection) -> str:
    body = html.render_muted(_format_heading(section)).replace(html.MUTED_STYLE, "font-weight:600", 1)
    for number, step in enumerate(section.steps, 1):
        outputs = "".join(map(_render_output, step.outputs))
        code = html.render_code(redact_code(step.code)) + outputs * step.failed
        is_running = section.state == "running" and number == len(section.steps)
        body += html.render_details(f"Step {number}{' · failed' * step.failed}", code, is_open=is_running)
        body += outputs * (not step.failed)
    if section.state == "failed":
        body += html.render_output(Output("error", redact(section.report)))
    elif section.report:
        body += html.render_text_block(redact(section.report))
    return f'<div style="{_SECTION_STYLE}">{body}</div>'


def _render_output(output: Output) -> str:
    if not (image := output.image):
        return html.render_output(output)
    source = escape(f"data:{image.media_type};base64,{image.data}")
    return f'<div><img src="{source}" alt="{escape(output.text)}" style="max-width:100%"></div>'
