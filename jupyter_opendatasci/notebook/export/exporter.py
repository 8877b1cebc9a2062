"""Exports a thread as ordinary cells that run without this package."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ...concurrency import run_on_caller_thread
from ...errors import ConfigError, WorkspaceError
from ...filesystem import replace_file
from ...formatting import pluralize
from ...messages import Question
from ...tools.context import KEEP_MINE
from ...turns import Turn
from .. import step_selection
from ..frontend.transport import sidebar_tab
from ..markdown import escape_markdown
from ..session import NotebookSession
from ..step_selection import ExportStep
from . import documents
from .documents import CellDict, has_masked_secret
from .verification import VerificationResult, verify_steps

REPLACE = "Replace"
_FORMATTERS = {".ipynb": documents.format_notebook, ".py": documents.format_script}

_logger = logging.getLogger(__name__)


async def export_thread(session: NotebookSession, thread: str, only_turn: Turn | None, file: str = "") -> str:
    """Export `thread`, or `only_turn` and its dependencies, to `file` or the notebook. Return the reply."""
    path = Path(file).expanduser() if file else None
    if path and path.suffix.lower() not in _FORMATTERS:
        raise ConfigError(f"Export writes .ipynb and .py files, and {path.name!r} is neither.")
    turns = step_selection.get_exportable_turns(await session.turns.get_preceding_turns(thread))
    if only_turn:
        turns = turns[: next((index + 1 for index, turn in enumerate(turns) if turn.id == only_turn.id), 0)]
    exported = turns[-1:] if only_turn else turns
    if not exported:
        return "There is nothing to export: no answered turn, or only ones whose changes were declined."
    # In the notebook, the variables that earlier turns applied already exist, so their code is not needed.
    source_turns = turns if path or not only_turn else _select_repeatable_turns(turns)
    candidates = step_selection.extract_steps(source_turns)
    steps, result = await _select_and_verify_steps(session, candidates, exported)
    cells = documents.build_cells(exported, steps, result.outputs)
    output = _write_file(session, path, cells, steps) if path else _insert_cells(session, cells, exported)
    return f"{await output} {_describe_verification(steps, result)}".strip()


def _select_repeatable_turns(turns: Sequence[Turn]) -> list[Turn]:
    """Return the last of `turns`, preceded by those that modified no user data and are safe to rerun."""
    additive = (t for t in turns[:-1] if all(c.action in ("created", "kept") for c in t.changes))
    return [*(turn for turn in additive if all(step.location == "sandbox" for step in turn.steps)), turns[-1]]


async def _select_and_verify_steps(
    session: NotebookSession, candidates: list[ExportStep], turns: Sequence[Turn]
) -> tuple[list[ExportStep], VerificationResult]:
    steps = step_selection.select_required_steps(candidates, turns)
    sandbox, kernel = session.agent.executors.sandbox, session.agent.executors.kernel
    if not steps:
        return steps, VerificationResult()
    if any(map(has_masked_secret, steps)):
        error = "a secret in the code is masked, and its cell raises until you fill that in"
        return steps, VerificationResult(error)
    if not await sandbox.can_run_code(session.config):
        return steps, VerificationResult("code cannot be confined here, so they were not run")
    result = await verify_steps(sandbox.working_copy, kernel, steps, turns, session.config)
    if result.error and len(steps) < len(candidates) and not any(map(has_masked_secret, candidates)):
        # Static analysis misses some dependencies, such as aliases and a random generator's state.
        _logger.info("The selected steps did not reproduce the results, so verifying all steps")
        full_result = await verify_steps(sandbox.working_copy, kernel, candidates, turns, session.config)
        if not full_result.error:
            return candidates, full_result
    return steps, result


def _describe_verification(steps: Sequence[ExportStep], result: VerificationResult) -> str:
    if result.error:
        reason = escape_markdown(result.error)
        return f"**Not reproduced** in a fresh sandbox: {reason}. Outputs are as recorded."
    kernel_count = sum(item.step.location == "kernel" for item in steps)
    verified = "Run in a fresh sandbox, the code reproduces the results." * (len(steps) > kernel_count)
    skipped = f" {pluralize(kernel_count, 'cell')} that needed your kernel did not run again."
    return verified + skipped * bool(kernel_count)


async def _insert_cells(session: NotebookSession, cells: list[CellDict], turns: Sequence[Turn]) -> str:
    existing = await session.client.get_cells()
    if existing is None:
        await run_on_caller_thread(lambda: session.shell.set_next_input(documents.format_script(cells)))
        return "Without JupyterLab the export goes into one new cell; `export FILE` keeps the outputs too."
    existing_ids = {cell.id for cell in existing}
    new_cells = [cell for cell in cells if cell["id"] not in existing_ids]
    if not new_cells:
        return "These cells are already in the notebook."
    last = turns[-1]
    # A cell's command inserts below that cell. From the chat, insert below the cells that define the data.
    from_chat = len(turns) == 1 or sidebar_tab.get()
    inserter = session.turns.cell_inserter
    anchor_id = last.key if last.key in existing_ids else await inserter.find_anchor_cell(last, existing)
    cell_ids = await session.client.insert_cells(new_cells, anchor_id if from_chat else None)
    session.execution_log.record_run(cell_ids[-1], last.updated)
    repeats_changes = any(
        turn.key and change.action in ("replaced", "deleted") for turn in turns for change in turn.changes
    )
    warning = " They repeat the changes of the `%%agent` cells: delete those before Run All."
    return f"Added {pluralize(len(new_cells), 'cell')}.{warning * repeats_changes}"


async def _write_file(
    session: NotebookSession, path: Path, cells: list[CellDict], steps: Sequence[ExportStep]
) -> str:
    free_names, optional_names = step_selection.find_free_names(steps)
    variables = session.workspace.variables

    def find_imports() -> dict[str, str | None]:
        names = [*free_names, *(name for name in optional_names if name in variables)]
        return {name: documents.format_import(name, variables.get(name)) for name in names}

    imports = await run_on_caller_thread(find_imports)
    if "display" in imports:
        imports["display"] = "from IPython.display import display"
    required_names = [name for name, line in imports.items() if line is None]
    header = documents.build_header_cells(list(filter(None, imports.values())), required_names)
    content = _FORMATTERS[path.suffix.lower()]([*header, *cells]).encode()
    try:
        if path.exists() and path.read_bytes() != content:
            question = Question("confirm", str(path), f"{path} exists. Replace it?", [REPLACE, KEEP_MINE])
            if await session.questions.ask(question) != REPLACE:
                return f"{escape_markdown(path)} is left as it was."
        replace_file(path, content)
    except OSError as error:
        raise WorkspaceError(f"{path} cannot be written: {error.strerror}.") from None
    requirements = f" It expects {escape_markdown(', '.join(required_names))}, as its top says."
    return f"Wrote {escape_markdown(path)}." + requirements * bool(required_names)
