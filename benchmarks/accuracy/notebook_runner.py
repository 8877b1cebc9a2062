"""Runs each question in a `%%agent` cell of a real kernel, with its table loaded as `df`."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from jupyter_opendatasci.storage.notebook_format import read_notebook

from .dataset import Question
from .results import Attempt, exit_on_infrastructure_error

FLAGS = '--apply always --answer "Use your judgement"'


@contextlib.contextmanager
def open_runner(max_steps: int, transcript_directory: Path) -> Iterator[Callable[[Question], Attempt]]:
    """Yield a function that asks in a new thread. The kernel is shared, so an embedded model loads once."""
    with tempfile.TemporaryDirectory() as cwd:
        client = NotebookClient(new_notebook(), allow_errors=True, resources={"metadata": {"path": cwd}})

        def ask_question(question: Question) -> Attempt:
            sources = [
                "%reset -f\n%load_ext opendatasci",
                f"import pandas as pd\n\ndf = pd.read_csv({str(question.table)!r})",
                f"%%agent --thread q{question.id} {FLAGS}\n{question.text}",
            ]
            notebook = client.nb = new_notebook(cells=[new_code_cell(source) for source in sources])
            for index, cell in enumerate(notebook.cells):
                client.execute_cell(cell, index)
            nbformat.write(notebook, transcript_directory / f"{question.id}.ipynb")
            turns = read_notebook(notebook).get(f"q{question.id}")
            if not turns:
                errors = [o.evalue for c in notebook.cells for o in c.outputs if o.output_type == "error"]
                raise SystemExit(f"Question {question.id} could not be asked: {errors}")
            turn, usage = turns[0], turns[0].usage
            exit_on_infrastructure_error(turn.error)
            return Attempt(
                turn.answer if turn.state == "done" else "",
                sum(message.role == "assistant" for message in turn.messages),
                usage.input_tokens + usage.output_tokens,
                usage.cost,
                turn.error,
            )

        with client.setup_kernel(env={**os.environ, "OPENDATASCI_MAX_STEPS": str(max_steps)}):
            yield ask_question
