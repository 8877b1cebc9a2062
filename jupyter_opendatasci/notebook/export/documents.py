"""Converts exported turns to cells, and cells to a notebook or a script."""

import re
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from ...messages import Output
from ...redaction import redact, redact_code
from ...sanitization import sanitize_markdown
from ...storage.masked_code import is_masked
from ...tools.context import compute_digest
from ...turns import Turn
from ..labels import format_unbacked_note
from ..step_selection import ExportStep

CellDict = dict[str, Any]
_GUARD = 'raise RuntimeError("A secret in this cell was masked. Fill it in, then delete this line.")\n'


def _build_cell(cell_type: str, source: str, *identity: object, outputs: Sequence[Output] = ()) -> CellDict:
    # Ids are deterministic, so that repeating an export inserts no cells and modifies no file.
    cell: CellDict = {"id": compute_digest(source, *identity)[:16], "cell_type": cell_type, "metadata": {}}
    if cell_type != "code":
        return cell | {"source": redact(source)}
    output_dicts = [_build_output(output) for output in outputs]
    return cell | {"source": redact_code(source), "execution_count": None, "outputs": output_dicts}


def _build_output(output: Output) -> CellDict:
    if output.kind in ("stdout", "stderr"):
        return {"output_type": "stream", "name": output.kind, "text": output.text}
    data = {"text/plain": output.text} | ({"text/html": output.html} if output.html else {})
    data |= {output.image.media_type: output.image.data} if output.image else {}
    return {"output_type": "display_data", "data": data, "metadata": {}}


def has_masked_secret(export_step: ExportStep) -> bool:
    """Return whether masking makes the code of `export_step` differ from the code that ran."""
    return is_masked(export_step.step) or redact_code(export_step.code) != export_step.code


def build_cells(
    turns: Sequence[Turn], steps: Sequence[ExportStep], outputs: Mapping[ExportStep, list[Output]]
) -> list[CellDict]:
    def build_step_cell(item: ExportStep) -> CellDict:
        source, item_outputs = _GUARD * has_masked_secret(item) + item.code, outputs.get(item, item.outputs)
        return _build_cell("code", source, item.turn.id, steps.index(item), outputs=item_outputs)

    turn_ids = {turn.id for turn in turns}
    cells = [build_step_cell(item) for item in steps if item.turn.id not in turn_ids]
    for turn in turns:
        prompt = "\n".join(f"> {line}".rstrip() for line in sanitize_markdown(turn.prompt).splitlines())
        cells.append(_build_cell("markdown", prompt, turn.id, "prompt"))
        cells += [build_step_cell(item) for item in steps if item.turn is turn]
        answer = f"*The answer is left out: {turn.outdated}*" if turn.outdated else turn.answer
        if turn.unbacked and not turn.outdated:
            answer += f"\n\n*{format_unbacked_note(turn.unbacked)}*"
        cells.append(_build_cell("markdown", sanitize_markdown(answer), turn.id, "answer"))
    return cells


def format_import(name: str, value: object) -> str | None:
    """Return the import statement that binds `name` to `value`, or None if `value` is not importable."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__}" + f" as {name}" * (name != value.__name__)
    if not (isinstance(value, type) or type(value).__name__ in ("function", "builtin_function_or_method")):
        return None
    attribute, parts = getattr(value, "__name__", ""), str(getattr(value, "__module__", "")).split(".")
    # The shortest module path that exports the value is the public one: sklearn.linear_model, not _base.
    for module in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
        if module != "__main__" and getattr(sys.modules.get(module), "__dict__", {}).get(attribute) is value:
            return f"from {module} import {attribute}" + f" as {name}" * (name != attribute)
    return None


def build_header_cells(imports: Sequence[str], required_names: Sequence[str]) -> list[CellDict]:
    """Return the first cells of an exported file: a list of `required_names`, and the `imports`."""
    names = ", ".join(f"`{name}`" for name in required_names)
    text = f"This code expects these variables to be defined: {names}."
    cells = [_build_cell("markdown", text)] if required_names else []
    sorted_imports = sorted(imports, key=lambda line: (line.startswith("from"), line))
    return cells + ([_build_cell("code", "\n".join(sorted_imports))] if imports else [])


def format_notebook(cells: Sequence[CellDict]) -> str:
    import nbformat

    kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {"kernelspec": kernelspec},
        "cells": list(cells),
    }
    return f"{nbformat.writes(nbformat.from_dict(notebook))}\n"


def format_script(cells: Sequence[CellDict]) -> str:
    """Format `cells` as a percent script, which Jupytext, VS Code, PyCharm and Spyder open as cells."""

    def format_cell(cell: CellDict) -> str:
        if cell["cell_type"] == "code":
            return f"# %%\n{_comment_out_magics(cell['source'])}\n"
        lines = (re.sub(r"^# (?=%%)", r"# \\", f"# {line}".rstrip()) for line in cell["source"].splitlines())
        return "\n".join(["# %% [markdown]", *lines, ""])

    return "\n".join(map(format_cell, cells))


def _comment_out_magics(source: str) -> str:
    try:
        compile(source, "", "exec", dont_inherit=True)
    except SyntaxError:
        # Comment out magics as Jupytext does, so that it restores them on import.
        return re.sub(r"^(\s*)(?=[%!])", r"\1# ", source, flags=re.M)
    return source
