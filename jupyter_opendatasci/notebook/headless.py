"""`opendatasci run`: executes a notebook in place, without a frontend."""

import os
import shutil
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import NoSuchKernel
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from ..errors import ConfigError, TurnError, WorkspaceError
from ..filesystem import replace_file
from ..storage.notebook_format import move_records, read_notebook


def run_notebook(path: Path, kernel: str = "") -> None:
    """Execute and save `path`. A failed run is saved too, so that its completed turns replay next time."""
    path = path.resolve()
    try:
        original = path.read_bytes()
        notebook = nbformat.reads(original.decode("utf-8-sig"), as_version=4)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError, TypeError, AttributeError, nbformat.ValidationError:
        raise ConfigError(f"{path} is not a Jupyter notebook.") from None
    # Running a cell clears the records in its outputs, so validate the threads and move the records first.
    read_notebook(notebook)
    move_records(notebook)
    client = NotebookClient(
        notebook, kernel_name=kernel, record_timing=False, resources={"metadata": {"path": str(path.parent)}}
    )
    try:
        client.execute(env={**os.environ, "OPENDATASCI_NOTEBOOK": str(path)})
    except NoSuchKernel as error:
        raise ConfigError(f"There is no kernel named {error.name}. Name another with --kernel.") from None
    except (CellExecutionError, DeadKernelError) as error:
        _save_notebook(notebook, path, original)
        cause = "The kernel died." if isinstance(error, DeadKernelError) else f"{error.ename}: {error.evalue}"
        raise TurnError(f"Code cell {client.code_cells_executed} of {path.name} failed. {cause}") from None
    _save_notebook(notebook, path, original)


def _save_notebook(notebook: nbformat.NotebookNode, path: Path, original: bytes) -> None:
    move_records(notebook)
    content = f"{nbformat.writes(nbformat.from_dict(notebook))}\n".encode()
    try:
        if path.read_bytes() != original:
            result_path = path.with_name(f"{path.stem}.run-{os.getpid()}.ipynb")
            replace_file(result_path, content)
            shutil.copymode(path, result_path)
            raise WorkspaceError(
                f"{path.name} was edited during the run, so the result is saved as {result_path.name}."
            )
        replace_file(path, content)
    except OSError as error:
        raise WorkspaceError(f"{path} cannot be written ({error.strerror}), and is unchanged.") from None
